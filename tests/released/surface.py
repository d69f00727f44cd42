"""Describes what users can depend on. Run on a release, it writes that release's pins.

PYTHONPATH=RELEASE/runner:RELEASE/store:RELEASE/dashboard python -m tests.released.surface COMMIT
"""

import contextlib
import dataclasses
import inspect
import io
import json
import re
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import typer
from pydantic import BaseModel

import recallboard
from recallboard import Store
from recallboard_runner import plugins as registry
from recallboard_runner.cli import build_app

HERE = Path(__file__).parent
FORMAT_1 = HERE.parent / "fixtures" / "format-1"

# What the docs import from outside `recallboard`.
DOCUMENTED = {
    "recallboard_runner.memories.hybrid": ["Hybrid"],
    "recallboard_runner.memories.systems.metering.proxy": ["MeteringProxy"],
}
DOCS = HERE.parents[1] / "docs"
REGISTRIES = ("BENCHMARKS", "MEMORIES", "READERS", "JUDGES")
REJUDGED = "20261225-065756-rejudged-0190"

# In order: later commands use the runs of earlier ones.
JSON_COMMANDS = (
    "runs",
    "runs --archived",
    "show complete",
    "show imported",
    "leaderboard",
    f"compare complete {REJUDGED}",
    "misses complete",
    "label complete --draw 1",
    "list",
    "reported --benchmark locomo",
    "resume killed",
    "run synthetic --sample 12 --dry-run",
    "run synthetic --sample 12 --run-id first",
    "run synthetic --sample 12 --run-id second --memory none",
    "rejudge first --judge f1",
    "probe-judge first",
    "gate first --min accuracy=0",
    "gate first --baseline second",
    "fit-router first second --out table.json",
    "export leaderboard --out board.csv",
    "publish first --out published",
    "archive second",
    "errata complete --remove",
    "check-memory bm25",
    "import answers.csv --benchmark mine",
    "sweep sweep.toml --dry-run",
    "sweep sweep.toml",
)
INPUTS = {
    "answers.csv": "case_id,question,gold,answer,correct\na,Who?,Ida,Ida,1\nb,When?,May,June,0\n",
    "sweep.toml": '[base]\nbenchmark = "synthetic"\nsample = 8\n[grid]\ntop_k = [1, 3]\n',
}


def commands():
    """Command → its arguments in order, and each flag with whether it takes a value."""
    return {
        name: {
            "arguments": [p.name for p in each.params if p.param_type_name == "argument"],
            "required": [p.opts[0] for p in each.params if p.required],
            "flags": {
                flag: "switch" if p.is_flag else "values" if p.multiple else "value"
                for p in each.params
                if p.param_type_name == "option"
                for flag in p.opts
            },
        }
        for name, each in typer.main.get_command(build_app()).commands.items()
    }


def parameters(function):
    """Name → its position (None if it is keyword-only) and its default."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return {}
    return {
        each.name: {
            "position": None if each.kind is each.KEYWORD_ONLY else position,
            "default": "required" if each.default is each.empty else _literal(each.default),
        }
        for position, each in enumerate(found)
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    }


def _literal(value):
    return repr(value) if isinstance(value, str | int | float | tuple | None) else "computed"


def members(value):
    """The public members of a class, less those that it inherits from other libraries."""
    if not inspect.isclass(value):
        return []
    ours = [each for each in value.__mro__ if each.__module__.startswith("recallboard")]
    names = {name for each in ours for name in (*vars(each), *inspect.get_annotations(each))}
    if dataclasses.is_dataclass(value):
        names |= {each.name for each in dataclasses.fields(value)}
    if issubclass(value, BaseModel):
        names = {name for name in names if not name.startswith("model_")}
    return sorted(name for name in names if not name.startswith("_"))


def describe(module, name):
    value = getattr(import_module(module), name)
    methods = {each: getattr(value, each, None) for each in members(value)}
    return {
        "parameters": parameters(value),
        "members": {
            each: parameters(method) if inspect.isroutine(method) else {}
            for each, method in methods.items()
        },
    }


def names():
    """The public names, with those of their members that the docs show."""
    text = " ".join(page.read_text() for page in DOCS.rglob("*.md"))
    shown = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`]+`", text))))
    public = {"recallboard": recallboard.__all__} | DOCUMENTED
    found = {f"{each}:{name}": describe(each, name) for each in public for name in public[each]}
    for each in found.values():
        each["members"] = {key: value for key, value in each["members"].items() if key in shown}
    return found


def components():
    """Each built-in's name, with the options that `--set` takes."""
    return {
        f"{kind.kind} {name}": sorted(getattr(options, "model_fields", ()))
        for kind in (getattr(registry, each) for each in REGISTRIES)
        for name in kind.built_in
        for options in [getattr(kind.load(name), "Options", None)]
    }


def leaves(value, path="", *, by_position=True):
    """Every path into a JSON value, with what stands at its end."""
    if isinstance(value, dict) and value:
        # Every category has the same shape, so one stands for all.
        for key, each in list(value.items())[: 1 if path.endswith(".by_category") else None]:
            yield from leaves(each, f"{path}.{key}", by_position=by_position)
    elif isinstance(value, list) and value:
        for index, each in enumerate(value):
            step = f"[{index}]" if by_position else "[]"
            yield from leaves(each, path + step, by_position=by_position)
    else:
        yield path, value


def json_keys(folder):
    """The keys that each command prints with --json, in a copy of the format-1 store."""
    shutil.copytree(FORMAT_1, folder / "runs")
    for name, text in INPUTS.items():
        (folder / name).write_text(text)
    keys = {}
    with contextlib.chdir(folder):
        for command in JSON_COMMANDS:
            arguments = [*command.split(), "--store", "runs", "--json"]
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                build_app()(arguments, standalone_mode=False)
            found = leaves(json.loads(printed.getvalue()), by_position=False)
            keys[command] = sorted({path for path, _ in found})
    return keys


def columns(store):
    frames = {"runs": store.runs(), "leaderboard": store.leaderboard()}
    for name in ("cases", "calls", "probes", "labels"):
        frames[name] = getattr(store, name)("complete")
    for table in ("runs", "cases", "checks", "calls", "evidence"):
        frames[f"sql {table}"] = store.sql(f"SELECT * FROM {table}")
    return {name: list(frame.columns) for name, frame in frames.items()}


def figures(store):
    """Every number that the store computes from the format-1 fixture."""
    results = {name: store.summary(name) for name in ("complete", "rejudged", "imported")}
    results |= {name: store.summary(name) for name in ("killed", "archived")}
    results["comparison"] = store.compare("complete", "rejudged")
    results["agreement"] = store.agreement("complete", "rejudged")
    return {
        path: value
        for path, value in leaves(json.loads(json.dumps(results)))
        if isinstance(value, int | float)
    }


def write_pins(commit):
    with tempfile.TemporaryDirectory() as folder:
        store = Store(shutil.copytree(FORMAT_1, Path(folder) / "format-1"))
        pins = {"commands": commands(), "names": names(), "components": components()}
        pins |= {"columns": columns(store), "figures": figures(store)}
        pins["json_keys"] = json_keys(Path(folder))
    (HERE / commit).mkdir(exist_ok=True)
    for name, pinned in pins.items():
        rows = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in pinned.items())
        (HERE / commit / f"{name}.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    write_pins(sys.argv[1])
