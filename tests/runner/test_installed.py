"""The package as users get it, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.requirements import require

CHECKOUT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, CHECKOUT)
    return next(folder.glob("*.whl"))


@pytest.fixture
def git_url():
    require((CHECKOUT / ".git").exists() and shutil.which("git"), "This is not a git checkout.")
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_the_demo_works_once_installed(request, tmp_path, source):
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"]
    run(*install, "--no-compile", "--target", site, request.getfixturevalue(source))
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    where = "import recallboard_runner as package; print(package.__file__)"
    assert run(sys.executable, "-c", where, **elsewhere).startswith(str(site))
    rows = json.loads(
        run(site / "bin" / "recallboard", "demo", "--no-dashboard", "--json", **elsewhere)
    )
    assert len(rows) >= 4
    assert all(row["synthetic"] and row["status"] == "complete" for row in rows)
    assert {"oracle", "none", "bm25"} <= {row["memory"] for row in rows}
    assert list((tmp_path / "runs").glob("our-results-locomo-bm25-*"))


def test_the_wheel_holds_the_files_that_are_not_python(wheel):
    packages = [path for path in CHECKOUT.glob("*/recallboard_*") if path.is_dir()]
    wanted = {
        path.relative_to(package.parent).as_posix()
        for package in packages
        for path in package.rglob("*")
        if path.suffix in (".toml", ".json", ".mjs", ".css", ".parquet", ".gz", ".j2")
    }
    assert wanted
    assert wanted <= set(zipfile.ZipFile(wheel).namelist())
