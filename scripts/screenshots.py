"""Redraws docs/images from a fresh demo, or from the demo store given as its argument."""

import io
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

from PIL import Image

from recallboard import Store
from recallboard_store import browse
from recallboard_store.results import Summary
from tests.support.browser import Visitor, chromium, dashboard

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def views(store: Store) -> list[tuple[str, str, int, str]]:
    """Each image's name, theme, height and address."""

    def run(name: str, benchmark: str) -> Summary:
        return next(each for each in store.ranked(benchmark) if each["name"] == name)

    best, own = run("best-local", "locomo"), run("bm25", "synthetic")
    pair = {"run": [run("bm25", "locomo")["run_id"], best["run_id"]]}
    misses = browse.find_cases(store, [own["run_id"]], causes=["partly_retrieved", "not_retrieved"])
    case = {"run": own["run_id"], "outcome": "wrong", "case": misses["case_id"][0]}
    return [
        ("studies", "light", 1200, "studies"),
        ("leaderboard", "light", 1010, f"?group={best['group']}"),
        ("compare", "dark", 900, f"compare?{urlencode(pair, doseq=True)}"),
        ("case", "light", 900, f"cases?{urlencode(case)}"),
    ]


def main(folder: str) -> None:
    wanted = views(Store(folder))
    with dashboard(folder) as address, chromium() as browser:
        for name, theme, height, path in wanted:
            with closing(Visitor(browser, address, 1440, height, theme)) as visitor:
                flaws = visitor.open(path).flaws()
                picture = Image.open(io.BytesIO(visitor.page.screenshot()))
            picture.save(IMAGES / f"{name}.png", optimize=True)
            assert not flaws, flaws
            print(IMAGES / f"{name}.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:
        if not sys.argv[1:]:
            demo = ["demo", "--no-dashboard", "--store", empty]
            subprocess.run([sys.executable, "-m", "recallboard_runner", *demo], check=True)
        main(sys.argv[1] if sys.argv[1:] else empty)
