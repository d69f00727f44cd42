"""The gate as CI uses it: from a command or a test, with JUnit XML and a Markdown summary."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from recallboard_store import display
from recallboard_store import gate as checks
from recallboard_store.errors import InputError
from recallboard_store.format.disk import write_bytes
from recallboard_store.formats import markdown_text
from recallboard_store.gate import Baseline, Flip
from recallboard_store.results import Summary
from recallboard_store.store import Store, open_run

Place = str | os.PathLike[str]

_MOST_CASES = 20
_MOST_CHARACTERS = 200
_NOT_ALLOWED_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_MENTION = re.compile(r"(?<!\w)@")
_HEADLINES = {"pass": "passes", "warn": "passes with warnings", "fail": "fails"}


def gate(
    run: str | Summary,
    store: Place | None = None,
    *,
    min: Mapping[str, float] | None = None,
    max: Mapping[str, float] | None = None,
    baseline: Place | None = None,
    save_baseline: Place | None = None,
    junit: Place | None = None,
    markdown: Place | None = None,
    warn_ratio: float = checks.WARN_RATIO,
    fail_ratio: float = checks.FAIL_RATIO,
) -> dict[str, Any]:
    """What `recallboard gate --json` prints. `baseline` is a file or a run."""
    opened = Store(store)
    stored = open_run(opened, run if isinstance(run, str) else run["run_id"])
    summary, against = opened.summary(stored.run_id), None
    if baseline and (Path(baseline).is_file() or Path(baseline).suffix == ".json"):
        against = Baseline.load(Path(baseline))
    elif baseline:
        against = Baseline.of(open_run(opened, str(baseline)), opened.summary(str(baseline)))
    result = checks.gate(
        stored,
        summary,
        floors=min or {},
        ceilings=max or {},
        baseline=against,
        saving=bool(save_baseline),
        warn_ratio=warn_ratio,
        fail_ratio=fail_ratio,
    )
    if save_baseline and result["passed"]:
        Baseline.of(stored, summary).save(Path(save_baseline))
    for path, render in ((junit, _junit), (markdown, _markdown)):
        if path:
            _write(Path(path), render(result))
    return result


def assert_gate(run: str | Summary, store: Place | None = None, **limits: Any) -> dict[str, Any]:
    """For a test: takes what `gate` takes, and fails with the cases that got worse."""
    __tracebackhide__ = True  # pytest then points at the caller.
    if not any(limits.get(name) for name in ("min", "max", "baseline")):
        raise InputError("Give something to check: min, max or baseline.")
    result = gate(run, store, **limits)
    if not result["passed"]:
        failed = [each["message"] for each in result["checks"] if each["status"] == "fail"]
        lines = [f"Run {result['run_id']} fails its gate.", *failed, *worse_lines(result)]
        raise AssertionError("\n".join(lines))
    return result


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        content = text.encode(errors="replace")
        # A pipe or a device, such as /dev/stdout, cannot be replaced.
        is_special = path.is_symlink() or (path.exists() and not path.is_file())
        path.write_bytes(content) if is_special else write_bytes(path, content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def worse_lines(result: Mapping[str, Any]) -> list[str]:
    if not (worse := result["worse"]):
        return []
    lines = [f"{_worse_heading(worse)}:"]
    for case_id, move, question, gold, answer in map(_cells, worse[:_MOST_CASES]):
        answered = f" Gold: {gold} Answer: {answer}" if answer else ""
        lines.append(f"  {case_id} ({move}): {question}{answered}")
    return lines


def _junit(result: Mapping[str, Any]) -> str:
    """One test for each check. A warning passes, and its message is in the test's output."""
    checks = result["checks"]
    failures = sum(check["status"] == "fail" for check in checks)
    root = ElementTree.Element("testsuites")
    counts = {"tests": str(len(checks)), "failures": str(failures), "errors": "0", "skipped": "0"}
    suite = ElementTree.SubElement(root, "testsuite", counts, name=f"recallboard {result['name']}")
    for check in checks:
        test = ElementTree.SubElement(
            suite, "testcase", classname="recallboard", name=check["check"]
        )
        details = worse_lines(result) if check["check"] == "paired drop" else []
        if check["status"] == "fail":
            body = ElementTree.SubElement(test, "failure", message=check["message"])
        else:
            body = ElementTree.SubElement(test, "system-out")
        body.text = "\n".join([f"{check['status'].upper()}: {check['message']}", *details])
    ElementTree.indent(root)
    text = _NOT_ALLOWED_IN_XML.sub("?", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def _markdown(result: Mapping[str, Any]) -> str:
    lines = [f"### Recallboard: {markdown_text(result['name'])} {_HEADLINES[result['status']]}", ""]
    lines += _table(
        ("Result", "Check", "Details"),
        [(each["status"].upper(), each["check"], each["message"]) for each in result["checks"]],
    )
    if worse := result["worse"]:
        rows = list(map(_cells, worse[:_MOST_CASES]))
        lines += [f"{_worse_heading(worse)}:", ""]
        lines += _table(("Case", "Score", "Question", "Gold", "Answer"), rows)
    return "\n".join(lines)


def _table(headings: tuple[str, ...], rows: list[Any]) -> list[str]:
    # An @name in a pull request would notify that person.
    cells = [[_MENTION.sub("@\u200b", markdown_text(cell)) for cell in row] for row in rows]
    return [f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *cells)] + [""]


def _worse_heading(worse: list[Flip]) -> str:
    shown = f" (the first {_MOST_CASES} are shown)" if len(worse) > _MOST_CASES else ""
    return f"{display.count(len(worse), 'case')} got worse{shown}"


def _cells(case: Flip) -> list[str]:
    texts = case["question"], case["gold"], case["answer"]
    move = f"{case['before']:.2g} to {case['after']:.2g}"
    return [case["case_id"], move, *(display.shortened(each, _MOST_CHARACTERS) for each in texts)]
