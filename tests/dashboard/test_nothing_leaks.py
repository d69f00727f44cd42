"""A private run goes through every way out of the store, and only what was asked for leaves."""

import io
import json
import zipfile
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

from recallboard_store.formats import FORMATS
from tests.support.downloads import page_with_downloads

PLANTED = {"password": "Tr0ub4dor", "user": "ann@example.org", "sentence": "my biopsy came back"}
MEMORY = """
import os


class Mine:
    def __init__(self, dsn):
        self.texts = []

    def add(self, session):
        self.texts += [turn.text for turn in session.turns]

    def recall(self, query, k):
        if "clinic" in query.text:
            raise ValueError(f"HTTP 400: {self.texts[0]} for {os.environ['WHO']}")
        return self.texts[:k]
"""
TEXT, EVERYTHING = {"sentence"}, {"sentence", "user"}


def private_runs(cli, store, monkeypatch):
    """As an earlier release stored them, with the password in their settings and errors."""
    user, sentence = PLANTED["user"], PLANTED["sentence"]
    Path("chats").mkdir()
    chat = {"id": "chat", "user_id": user, "messages": [{"role": "user", "content": sentence}]}
    Path("chats/conversations.jsonl").write_text(json.dumps(chat))
    Path("chats/questions.csv").write_text(
        f"id,user_id,question,answer\n{user}-1,{user},What came back?,{sentence}\n"
        f"{user}-2,{user},What did the clinic say?,{sentence}\n"
    )
    Path("mine.py").write_text(MEMORY)
    dsn = f"postgres://bob:{PLANTED['password']}@db.example/x"
    monkeypatch.setenv("WHO", f"{user} at {dsn}")
    about = "--data chats --memory mine.py:Mine --set dsn=postgres://db.example/x --judge match"
    for name, k in (("a", 1), ("b", 2)):
        cli("run", "custom", *about.split(), "--name", name, "--top-k", k, expect=None)
    for manifest in store.glob("*/manifest.json"):
        manifest.write_text(manifest.read_text().replace("postgres://db.example/x", dsn))
    for cases in store.glob("*/cases.parquet"):
        table = pq.read_table(cases)
        errors = [each and f"{each} {dsn}" for each in table["error"].to_pylist()]
        pq.write_table(
            table.set_column(table.column_names.index("error"), "error", [errors]), cases
        )


def planted_in(content):
    if content.startswith(b"PK"):
        book = zipfile.ZipFile(io.BytesIO(content))
        content = b"".join(map(book.read, book.namelist()))
    elif content.startswith(b"PAR1"):
        table = pq.read_table(io.BytesIO(content))
        content = f"{table.to_pylist()} {table.schema.metadata}".encode()
    return {kind for kind, text in PLANTED.items() if text.encode() in content}


def test_only_what_a_command_is_for_leaves_the_store(cli, store_folder, monkeypatch):
    private_runs(cli, store_folder, monkeypatch)
    stored = set().union(*(planted_in(path.read_bytes()) for path in store_folder.glob("*/*.*")))
    assert stored == set(PLANTED)

    commands = {
        f"export {what} -o out/file{each.suffix}": set()
        for what in ("leaderboard", "runs", "categories a", "calls a", "compare a b")
        for each in FORMATS.values()
    } | {
        "export cases a -o out/file.csv": EVERYTHING,
        "export run a --evidence -o out/file.json": EVERYTHING,
        # Answers, by the ids that the dataset gave its questions.
        "export hypotheses a -o out/file.jsonl": EVERYTHING,
        "report -o out/file.html": set(),
        "report --cases -o out/file.html": TEXT,
        "report --misses -o out/file.html": TEXT,
        "chart intervals -o out/file.svg": set(),
        "chart compare a b -o out/file.svg": set(),
        "publish -o out": set(),
        "publish --bundle --trust -o out": set(),
    }
    for number, (command, allowed) in enumerate(commands.items()):
        cli(*command.replace("-o out", f"-o out{number}").split())
        files = [path for path in Path(f"out{number}").rglob("*") if path.is_file()]
        assert files, command
        assert set().union(*(planted_in(path.read_bytes()) for path in files)) == allowed, command

    cli("gate", "a", "--max", "errors=1", "--save-baseline", "baseline.json")
    # It pairs cases by their ids, which here name the user.
    assert planted_in(Path("baseline.json").read_bytes()) <= {"user"}
    cli("export", "store", "-o", "all.duckdb")
    with duckdb.connect("all.duckdb", read_only=True) as database:
        names = [name for (name,) in database.sql("SHOW TABLES").fetchall()]
        dumps = {name: str(database.sql(f"FROM {name}").fetchall()).encode() for name in names}
    assert planted_in(dumps["runs"]) == set()
    assert planted_in(b"".join(dumps.values())) == EVERYTHING

    # Only a list of cases is for their text.
    with_text = ("export_cases_", "export_flipped", "export_report_cases")
    for address in (
        *("", "?by=top_k&chart=intervals", "overview", "runs", "history", "cases?run=a"),
        "runs?run=a",
        *(f"compare?run=a&run=b&tab={tab}" for tab in ("flips", "settings")),
    ):
        _, files = page_with_downloads(store_folder, address)
        assert files, address
        for key, make in files.items():
            if key.endswith(("_json", "_markdown", "_svg", "_figures", "_cases")):
                allowed = EVERYTHING if key.startswith(with_text) else set()
                assert planted_in(make()) <= allowed, (address, key)
