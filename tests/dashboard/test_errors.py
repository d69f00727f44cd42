import json
import pickle

import pytest

from recallboard_dashboard.ui.forms import in_page_terms, problem_text
from recallboard_store.errors import Command, InputError, RecallboardError, Remedy, Setting

ERROR = InputError(
    "The {data} is missing.",
    remedy=[
        Remedy("Run {}.", Command("download", "locomo")),
        Remedy("Or give {} with {}.", "{odd} name", Setting("data", "PATH")),
    ],
)
MESSAGE = (
    "The {data} is missing. Run `recallboard download locomo`. Or give {odd} name with --data PATH."
)


@pytest.mark.parametrize(
    "carry",
    [
        lambda error: error,
        lambda error: pickle.loads(pickle.dumps(error)),
        lambda error: RecallboardError.from_data(json.loads(json.dumps(error.as_data()))),
    ],
)
def test_cause_and_remedies_reach_another_process(carry):
    error = carry(ERROR)
    assert (str(error), error.cause) == (MESSAGE, "The {data} is missing.")
    assert error.names("download") and error.names("data") and not error.names("price")


def test_a_message_names_only_the_controls_beside_it():
    assert problem_text(ERROR, {"download": "Download it", "data": "Dataset"}) == (
        "The {data} is missing. Run “Download it”. Or give {odd} name with “Dataset”."
    )
    assert problem_text(ERROR, {"data": "Dataset"}) == (
        "The {data} is missing. On the command line: Run `recallboard download locomo`. "
        "Or give {odd} name with “Dataset”."
    )
    assert in_page_terms("Bad --top-k (top_k): too big.", {"top-k": "Top k"}) == (
        "Bad “Top k”: too big."
    )


def test_messages_lose_credentials_and_the_servers_paths(cli, store_folder, tmp_path):
    upload = store_folder / ".jobs" / "0a1b" / "upload" / "mine.csv"
    said = f"{upload} and '{tmp_path}/logs/a.json' are not in the store {store_folder}."
    assert in_page_terms(said) == "mine.csv and 'a.json' are not in the store."
    assert "hunter22" not in in_page_terms("No postgres://bob:hunter22@db/chats here.")
    kept = "POST /v1/chat/completions to http://127.0.0.1:9/tmp/v1 gave 3/4 of 1/2/2031."
    assert in_page_terms(kept) == kept
