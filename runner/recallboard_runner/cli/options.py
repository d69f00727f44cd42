"""What commands share: each common flag, declared once, and JSON output.

Nothing heavy is imported here, so that `--help` is quick.
"""

import json
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

if TYPE_CHECKING:
    from recallboard_runner.spec import ModelSettings, RunSpec
    from recallboard_store.store import Store

# The other flags come last, under "Output".
_HELP_GROUPS = {
    "Arguments": "benchmark run",
    "Which questions": "data column categories split sample history_tokens seed repeat",
    "What answers and grades them": "memory reader judge preset config settings top_k "
    "context_tokens method_seed",
    "Money": "dry_run max_usd price batch no_cache",
    "Model calls": "base_url concurrency timeout retries rpm tpm",
    "Many machines": "workers scheduler",
}


def option(flag: str, metavar: str | None, text: str, **more: Any) -> Any:
    """`flag` may list several spellings."""
    return typer.Option(*flag.split(), metavar=metavar, help=text, show_default=False, **more)


class GroupedHelp(TyperCommand):
    """For `app.command(cls=...)`: a command with so many flags that its help groups them."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        records = {each.name: each.get_help_record(ctx) for each in self.get_params(ctx)}
        for group, names in (*_HELP_GROUPS.items(), ("Output", " ".join(map(str, records)))):
            with formatter.section(group):
                formatter.write_dl(
                    [row for name in names.split() if (row := records.pop(name, None))]
                )


def _cap(text: str) -> float:
    return math.inf if text.strip().lower() == "none" else float(text)


RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's id, a unique prefix of it, or its name.")
]
RunsArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[RUN]...", help="Default: every listed run.")
]
StoreOption = Annotated[
    Path | None, option("--store", "DIR", "The store. Default: $RECALLBOARD_STORE or ./runs.")
]
JsonOption = Annotated[bool, option("--json", None, "Print one JSON value.")]
NameOption = Annotated[str | None, option("--name", "NAME", "The run's name.")]
TrustOption = Annotated[
    bool,
    option("--trust", None, "Let a run from elsewhere use the code, addresses and keys it names."),
]

# For commands that read runs.
OnlyBenchmarkOption = Annotated[str | None, option("--benchmark", "NAME", "Only this benchmark.")]
OnlyCategoriesOption = Annotated[str, option("--categories", "A,B", "Only these categories.")]
OnlyTagsOption = Annotated[
    list[str] | None, option("--tag", "KEY[=VALUE]", "Only runs with this tag. Can be repeated.")
]
CommitOption = Annotated[str | None, option("--commit", "PREFIX", "Only runs made at this commit.")]
MetricOption = Annotated[
    str | None,
    option("--metric", "NAME", "accuracy, score, recall@K or session_recall@K. Default: its own."),
]

# What `run_spec` reads, from parameters named as their flags are.
DataOption = Annotated[
    Path | None, option("--data", "PATH", "The dataset. Default: $RECALLBOARD_DATA, or a download.")
]
ColumnOption = Annotated[
    list[str] | None,
    option("--column", "FIELD=PATH", "Where chat logs keep a field: user=account.id."),
]
CategoriesOption = Annotated[
    str | None, option("--categories", "A,B|all", "Ask only these categories.")
]
SplitOption = Annotated[
    str | None, option("--split", "dev|test", "A fixed half: tune on dev, and report test.")
]
SeedOption = Annotated[
    int | None, option("--seed", "N", "For sampling and generated data. Default: 42.")
]
PresetOption = Annotated[str | None, option("--preset", "NAME", "A shipped configuration.")]
ConfigOption = Annotated[
    Path | None, option("--config", "FILE.toml", "Settings. Flags override them.")
]
MemoryOption = Annotated[
    str | None, option("--memory", "NAME", "A name or file.py:Class. Default: bm25.")
]
SetOption = Annotated[
    list[str] | None,
    option("--set", "KEY=VALUE", "A memory option, or reader., judge. or benchmark.KEY."),
]
TopKOption = Annotated[
    int | None, option("--top-k", "N", "Items recalled per question. Default: 10.")
]
ReaderOption = Annotated[
    str | None, option("--reader", "MODEL|extractive|none", "Default: extractive.")
]
JudgeOption = Annotated[
    str | None, option("--judge", "MODEL|NAME", "Default: the benchmark's keyless one.")
]

# What `model_settings` reads.
MaxUsdOption = Annotated[
    float | None, option("--max-usd", "X|none", "Stop before the spend can pass this.", parser=_cap)
]
DryRunOption = Annotated[bool, option("--dry-run", None, "Only estimate calls and dollars.")]
PriceOption = Annotated[
    list[str] | None, option("--price", "MODEL=IN,OUT[,CACHED]", "Dollars per million tokens.")
]
BatchOption = Annotated[
    bool | None,
    option("--batch/--no-batch", None, "Use the Batch API: cheaper, up to a day a round."),
]
NoCacheOption = Annotated[bool, option("--no-cache", None, "Neither use nor keep cached replies.")]
BaseUrlOption = Annotated[str | None, option("--base-url", "URL", "An OpenAI-compatible endpoint.")]
ConcurrencyOption = Annotated[
    int | None, option("--concurrency", "N", "Model calls in flight. Default: 16.")
]
TimeoutOption = Annotated[
    float | None, option("--timeout", "SECONDS", "Longest wait for a reply. Default: 120.")
]
RetriesOption = Annotated[
    int | None, option("--retries", "N", "Retries of a failed call. Default: 6.")
]
RpmOption = Annotated[
    float | None, option("--rpm", "N", "Requests a minute per model. Default: from headers.")
]
TpmOption = Annotated[
    float | None, option("--tpm", "N", "Tokens a minute per model. Default: from headers.")
]


def given_fields(params: Mapping[str, Any]) -> dict[str, Any]:
    """The spec fields that were given as flags. `params` is a command's `context.params`."""
    from recallboard_runner.spec import RunSpec, parse_prices, parse_settings, parse_tags

    flags = {key: value for key, value in params.items() if key in RunSpec.model_fields} | {
        "prices": parse_prices(params.get("price") or ()) or None,
        "tags": parse_tags(params.get("tag") or ()) or None,
        "cache": False if params.get("no_cache") else None,
    }
    given = {key: value for key, value in flags.items() if value is not None}
    return given | parse_settings(params.get("settings") or ())


def model_settings(params: Mapping[str, Any]) -> "ModelSettings":
    from recallboard_runner.spec import ModelSettings, parse_model_settings

    given = given_fields(params)
    return parse_model_settings({key: given.get(key) for key in ModelSettings.model_fields})


def run_spec(params: Mapping[str, Any]) -> "RunSpec":
    from recallboard_runner.files import load_toml
    from recallboard_runner.spec import overlay, parse_spec
    from recallboard_store.errors import InputError

    config = params.get("config")
    fields = overlay(load_toml(Path(config)) if config else {}, given_fields(params))
    if columns := params.get("column"):
        from recallboard_runner.files.values import parse_columns

        fields = overlay(fields, {"benchmark_options": {"columns": parse_columns(columns)}})
    fields.pop("description", None)
    if "benchmark" not in fields:
        raise InputError("Name a benchmark, as in `run locomo`. See `recallboard list`.")
    return parse_spec(fields)


def open_store(path: Path | None) -> "Store":
    from recallboard_store.store import Store

    return Store(path)


def print_json(value: Any) -> None:
    """NaN becomes null. The text is ASCII, so that no terminal's encoding can spoil it."""
    import orjson

    def plain(unusual: Any) -> Any:
        if isinstance(unusual, Decimal):
            return int(unusual) if unusual == int(unusual) else float(unusual)
        if isinstance(unusual, tuple):
            return list(unusual)
        return unusual.tolist() if hasattr(unusual, "tolist") else str(unusual)

    layout = orjson.OPT_INDENT_2 | orjson.OPT_NON_STR_KEYS | orjson.OPT_PASSTHROUGH_DATETIME
    try:
        text = orjson.dumps(value, plain, layout).decode()
    except orjson.JSONEncodeError:  # Half an emoji, or a number of over 64 bits.
        text = json.dumps(value, default=plain, indent=2)
    print(re.sub(r"[^\x00-\x7f]+", lambda found: json.dumps(found[0])[1:-1], text))
