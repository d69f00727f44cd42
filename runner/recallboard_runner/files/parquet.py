"""The rows of a Parquet file, a few at a time."""

import io
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from recallboard_runner.files import text as binary
from recallboard_store.errors import InputError


def parquet_rows(path: Path, columns: Collection[str] = (), batch: int = 4096) -> Iterator[Any]:
    """Only `columns`, if the file has any of them."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    source = io.BytesIO(binary.read_bytes(path)) if binary.is_gzipped(path) else path
    try:
        with pq.ParquetFile(source) as file:
            present = [name for name in file.schema_arrow.names if name in columns]
            for rows in file.iter_batches(batch, columns=present or None):
                yield from rows.to_pylist(maps_as_pydicts="lossy")
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"{path} is a truncated or damaged Parquet file ({error}). Download or copy it again."
        ) from error
