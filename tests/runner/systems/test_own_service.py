"""The user's own memory as an HTTP service."""

import subprocess
import sys
import time
from collections import defaultdict

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recallboard_runner.memories.systems.daemon import free_port
from recallboard_runner.memories.systems.http import fill, fill_path, pick
from tests.support.fake_systems.helpers import EXAMPLES, ledger, settings, short_run, shortfalls
from tests.support.fake_systems.server import KEY, FakeService, best, route
from tests.support.fake_systems.supermemory import FakeSupermemory

EXAMPLE = EXAMPLES / "service.toml"
# Every optional part that the example leaves out.
DESCRIPTION = """
url = "{url}"
auth = {{ env = "MY_KEY", prefix = "Bearer " }}
wait = {{ path = "/v3/documents/doc0", field = "dreamingStatus", equals = "done" }}

[add]
per = "session"
path = "/ns/{{namespace}}/document"
body = {{ content = "{{dated_text}}", date = "{{date}}", metadata = {{ source = "{{id}}" }} }}

[recall]
path = "/ns/{{namespace}}/search"
body = {{ query = "{{query}}", limit = "{{k}}" }}
results = "results"
text = "chunk"
source_ids = "metadata.source"
"""


@pytest.fixture(scope="module")
def example_url():
    command = [sys.executable, EXAMPLES / "service.py", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip()
        process.terminate()


@pytest.fixture
def service(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    with FakeSupermemory() as fake:
        fake.file = tmp_path / "mine.toml"
        fake.file.write_text(DESCRIPTION.format(url=fake.url))
        yield fake


def test_the_example_keeps_the_contract_and_runs(cli, tmp_path, example_url):
    assert shortfalls(cli, "http", file=EXAMPLE, url=example_url) == {}
    summary = short_run(cli, tmp_path, "http", file=EXAMPLE, url=example_url).json
    assert (summary["name"], summary["recall"]["5"], summary["usd"]) == (
        "http (word-overlap)",
        1,
        0,
    )


def test_a_service_with_a_key_whole_sessions_and_late_indexing(cli, tmp_path, service):
    summary = short_run(cli, tmp_path, "http", "--sample", 1, file=service.file).json
    assert (summary["recall"]["5"], summary["usd"]) == (1, None)
    assert service.stored["doc0"]["content"].startswith("[2023-05-20 09:00] ")
    assert service.calls[-1].body["limit"] == 10


class IndexesLate(FakeService):
    """Its first write is searchable at once, and the others after `delay` seconds."""

    delay = 0.3

    def __init__(self):
        super().__init__()
        self.rows = defaultdict(list)

    @route("POST", "/users/*/memories")
    def add(self, call, user):
        self.rows[user].append((time.monotonic() + self.delay * bool(self.rows[user]), call.body))

    @route("POST", "/users/*/search")
    def search(self, call, user):
        ready = [row for at, row in self.rows[user] if at <= time.monotonic()]
        return {"hits": best(ready, call.body["query"], call.body["limit"], lambda r: r["content"])}

    @route("DELETE", "/users/*")
    def delete(self, call, user):
        del self.rows[user]


def late_run(cli, fake, file=EXAMPLE, expect=0):
    data = ("--data", EXAMPLES.parent / "custom", "--reader", "none", "--json")
    flags = settings(file=file, url=fake.url)
    return cli("run", "custom", *data, "--memory", "http", *flags, expect=expect)


def test_a_service_that_indexes_late_scores_as_one_that_does_not(cli):
    with IndexesLate() as fake:
        late = late_run(cli, fake).json["recall"]
        fake.delay = 0
        assert late == late_run(cli, fake).json["recall"]
    assert late["10"] > 0.5


def test_a_write_that_never_shows_stops_the_run_unless_waiting_is_off(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("recallboard_runner.memories.systems.http._PATIENCE_SECONDS", 0.05)
    with IndexesLate() as fake:
        fake.delay = 600
        stopped = late_run(cli, fake, expect=None)
        assert stopped.status
        assert "may still be indexing" in stopped.stdout + stopped.stderr
        (file := tmp_path / "prompt.toml").write_text(f"wait = false\n{EXAMPLE.read_text()}")
        assert late_run(cli, fake, file).json["status"] == "complete"


def test_a_running_service_is_metered_at_a_fixed_port(cli, tmp_path, service, server, monkeypatch):
    def call_a_model(call):
        if call.path.endswith("/document"):
            body = {"model": "m", "messages": [{"role": "user", "content": "x" * 36}]}
            url, key = f"http://127.0.0.1:{port}/v1/chat/completions", "Bearer agreed-0123"
            httpx2.post(url, json=body, headers={"Authorization": key}, trust_env=False, timeout=60)

    port, service.before = free_port(), call_a_model
    service.file.write_text(f'cost = "metered"\nproxy_port = {port}\n{service.file.read_text()}')
    flags = ("--base-url", server.url, "--price", "m=1000,0")
    refused = short_run(cli, tmp_path, "http", *flags, file=service.file, expect=2)
    assert "RECALLBOARD_PROXY_KEY" in refused.stderr
    monkeypatch.setenv("RECALLBOARD_PROXY_KEY", "agreed-0123")
    summary = short_run(cli, tmp_path, "http", *flags, file=service.file).json
    assert summary["usd"] == pytest.approx(0.02)
    assert len({row["history_id"] for row in ledger(cli, "system-llm")}) == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{query}", "{question}", "[recall] has no {question}"),
        ("{query}", "query", "never sends the question"),
        ("{text}", "text", "never sends the text"),
        ("/users/{namespace}/search", "/users/all/search", "histories would mix"),
        ("[recall]", "[recal]", "Did you mean 'recall'"),
        ('"DELETE"', '"REMOVE"', "close.method"),
        ('results = "hits"', 'results = "data"', "a list at results = 'data'"),
        ('text = "content"', 'text = "body"', "text = 'body'"),
        ("# [auth]\n# env", "[auth]\nenv", "MY_MEMORY_KEY"),
    ],
)
def test_a_wrong_description_is_explained(cli, tmp_path, example_url, old, new, message):
    file = tmp_path / "wrong.toml"
    file.write_text(EXAMPLE.read_text().replace(old, new))
    flags = settings(file=file, url=example_url)
    assert message in cli("check-memory", "http", *flags, expect=2).stderr


@given(st.text())
def test_a_value_is_never_read_as_a_template_or_a_path(text):
    values = {"text": f"{text}{{k}}", "k": 3, "date": None}
    template = {"alone": "{text}", "within": ["k={k} {text}"], "k": "{k}", "date": "{date}"}
    expected = {"alone": values["text"], "within": [f"k=3 {values['text']}"], "k": 3}
    assert fill(template, values) == expected
    assert set(fill_path("{text}", values)).isdisjoint("/?#{ ")


def test_paths_reach_into_objects_and_lists():
    reply = {"data": [{"text": "first"}]}
    paths = ("data.0.text", "data.1.text", "data.text", "", None)
    assert [pick(reply, path) for path in paths] == ["first", None, None, reply, None]
