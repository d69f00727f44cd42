"""No credential is stored: it is refused, and a variable is offered in its place."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recallboard_store.credentials import find_credential, hide_credentials

SECRET = "Zq8vB3nW5xT1mK7pR2dF9h"


@pytest.mark.parametrize(
    "value",
    [
        "postgres://bob:{}@db.example/chats",
        "redis://:{}@localhost:6379/0",
        "mongodb+srv://bob:p@ss/{}@cluster.example/?w=1",
        "bob:{}@tcp(db:3306)/chats",
        "https://{}@gateway.example/v1",
        "https://gateway.example/v1?api-version=1&key={}",
        "https://files.example/a.db?sv=1&sig={}&se=2",
        "https://gateway.example/{}/v1",
        "https://gateway.example/t/sk-{}/v1",
        "host=db user=bob password={} dbname=chats",
        "Server=db;Uid=bob;Pwd={};",
        "AccountName=a;AccountKey={}",
        "MY_API_KEY={} node memory.js",
        "node memory.js --api-key {}",
        "node memory.js --db-password='{}'",
        "curl -u bob:{} https://a.example",
        "X-Api-Key: {}",
        "Authorization: Basic {}",
        "Bearer {}",
        '{{"accessToken": "{}"}}',
        "client = Client(api_key='{}')",
        "sk-proj-{}",
        "eyJhbGciOiJIUzI1.eyJzdWIiOiIxMjM0.{}",
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_one_inside_a_text_is_found_and_hidden(value):
    settings = {"db": [{"dsn": value.format(SECRET)}], "depth": 3}
    assert find_credential(settings) == "db.dsn"
    hidden = hide_credentials(settings)
    assert SECRET not in json.dumps(hidden)
    assert (hidden["depth"], find_credential(hidden)) == (3, None)


@pytest.mark.parametrize(
    ("settings", "hidden"),
    [
        ({"password": "cat"}, {"password": "[hidden]"}),
        ({"db_pass": 123456}, {"db_pass": "[hidden]"}),
        ({"clientSecret": "cat"}, {"clientSecret": "[hidden]"}),
        ({"openai_key": SECRET}, {"openai_key": "[hidden]"}),
        ({"command": ["run", "--token", "cat"]}, {"command": ["run", "--token", "[hidden]"]}),
        ({"dsn": "postgres://bob:cat@db/x"}, {"dsn": "postgres://bob:[hidden]@db/x"}),
    ],
)
def test_one_is_known_by_its_name(settings, hidden):
    assert [find_credential(settings)] == list(settings)
    assert hide_credentials(settings) == hidden


@pytest.mark.parametrize(
    "value",
    [
        {"api_key_env": "GROQ_API_KEY", "max_tokens": 5000, "key": "created_at", "token": ""},
        {"password": "${DB_PASSWORD}", "Authorization": "Bearer ${KEY}", "second_pass": 2},
        "postgres://bob:${DB_PASSWORD}@db/x",
        "postgres://bob@db:5432/x",
        "http://127.0.0.1:8080/users/@me",
        "https://r.openai.azure.com/openai/deployments/Llama-3-70B-Instruct?api-version=2024-10-21",
        "https://raw.example/a/b/fd7c30f071d5c2ee2a211506783be222d7b6002e/locomo10.json",
        "recallboard run locomo --set reader.max_tokens=200 --context-tokens 500",
        "--set llm.api_key_env=MY_KEY --set dsn='password=${DB_PASSWORD}'",
        'Client(api_key=os.environ["KEY"], token=token, password=password)',
        "Question: {question}\nThe token: is it secret? Bearer of bad news, multi-task-learning-v2",
        "gpt-4o-2024-08-06@3fa9c2d1",
    ],
)
def test_ordinary_values_are_left_alone(value):
    assert find_credential(value) is None
    assert hide_credentials(value) == value


@given(st.lists(st.sampled_from([*":/@=&?'\" -", "http", "token", "a", "1", SECRET])).map("".join))
def test_a_text_is_changed_exactly_when_one_is_found(text):
    assert (find_credential(text) is None) == (hide_credentials(text) == text)


MEMORY = """
class Mine:
    def __init__(self, dsn):
        self.dsn = dsn

    def add(self, session):
        pass

    def recall(self, query, k):
        if self.dsn == "postgres://bob:cat@db/chats":
            raise ValueError(f"Cannot log in to {self.dsn}")
        return ["It got another address."]
"""


def test_a_password_is_refused_and_the_variable_offered_works(cli, monkeypatch):
    Path("mine.py").write_text(MEMORY)
    run = ("run", "synthetic", "--sample", 2, "--memory", "mine.py:Mine", "--set")
    refusal = cli(*run, "dsn=postgres://bob:cat@db/chats", expect=2).stderr
    assert "${" in refusal
    assert ":cat@" not in refusal

    dsn = "dsn=postgres://bob:${DB_PASSWORD}@db/chats"
    assert "DB_PASSWORD is not set" in cli(*run, dsn, expect=2).stderr
    monkeypatch.setenv("DB_PASSWORD", "cat")
    cli(*run, dsn, expect=None)
    errors = {row["error"] for row in cli.json("sql", "select error from cases")}
    assert errors == {"ValueError: Cannot log in to postgres://bob:[hidden]@db/chats"}
    (manifest,) = Path().rglob("manifest.json")
    assert ":cat@" not in manifest.read_text()
    assert json.loads(manifest.read_text())["spec"]["memory_options"] == {"dsn": dsn[4:]}
