"""Redraws docs/images from the demo: the published results, and keyless runs on synthetic data."""

import io
import os
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

from PIL import Image

from recallboard import Store
from recallboard_runner.catalogue import add_catalogue
from recallboard_runner.catalogue.demo import run_demo
from recallboard_store import browse
from tests.support.browser import Visitor, chromium, dashboard

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def views(store: Store) -> list[tuple[str, str, int, str]]:
    """Each image's name, theme, height and address."""
    add_catalogue(store)
    run_demo(store.path)
    misses = browse.find_cases(store, ["bm25"], causes=["partly_retrieved", "not_retrieved"])
    pair = {"run": ["Zep", "EverMemOS"]}
    case = {"run": "bm25", "outcome": "wrong", "case": misses["case_id"][0]}
    return [
        ("leaderboard", "light", 1010, ""),
        ("compare", "dark", 900, f"compare?{urlencode(pair, doseq=True)}"),
        ("case", "light", 900, f"cases?{urlencode(case)}"),
    ]


def main() -> None:
    os.environ["RECALLBOARD_OFFLINE"] = "1"
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        wanted = views(Store(folder))
        with dashboard(folder) as address, chromium() as browser:
            for name, theme, height, path in wanted:
                with closing(Visitor(browser, address, 1440, height, theme)) as visitor:
                    assert not visitor.open(path).flaws()
                    picture = Image.open(io.BytesIO(visitor.page.screenshot()))
                picture.save(IMAGES / f"{name}.png", optimize=True)
                print(IMAGES / f"{name}.png")


if __name__ == "__main__":
    main()
