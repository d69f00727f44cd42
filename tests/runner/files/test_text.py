import gzip

import pytest

from recallboard_runner.files import load_toml, read_text
from recallboard_store.errors import InputError

TEXT = "name = 'Zoë’s café'\nprice = '5 €'\n"


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_every_way_of_saving_gives_the_same_text(tmp_path, encoding, newline, pack):
    path = tmp_path / "settings.toml"
    path.write_bytes(pack(TEXT.replace("\n", newline).encode(encoding)))
    assert read_text(path) == TEXT
    assert load_toml(path) == {"name": "Zoë’s café", "price": "5 €"}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("offset", [-2, -1, 0, 5])
def test_the_first_accent_may_come_late_or_straddle_two_chunks(tmp_path, encoding, offset):
    text = "a" * (8192 + offset) + "é and è"
    (tmp_path / "long.txt").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "long.txt") == text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n", "is empty"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-12], "truncated or damaged"),
        ("id,text\n1,Привет".encode("cp1251"), "Save it as UTF-8"),
        ("id,text\n1,こんにちは".encode("cp932"), "Save it as UTF-8"),
        ("é è €".encode("utf-16")[:-1], "Save it as UTF-8"),
        (b"PK\x03\x04rest", "zip archive"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, cause):
    (tmp_path / "notes.txt").write_bytes(content)
    with pytest.raises(InputError, match=rf"notes\.txt.*{cause}"):
        read_text(tmp_path / "notes.txt")


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_text(tmp_path / "absent")
    with pytest.raises(InputError, match="is a folder"):
        read_text(tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"memory = bm25", "line 1.*needs straight quotes"),
        ("memory = “bm25”".encode(), "straight quotes"),
        (b"a = " + b"[" * 5000 + b"]" * 5000, "limit of 254 levels"),
        (b"a." * 300 + b"a = 1", "limit of 254 levels"),
        (b"#" * 2_000_000, "limit of 1 MB"),
        (gzip.compress(b"#" * 5_000_000, mtime=0), "limit of 1 MB"),
    ],
    ids=range(6),
)
def test_bad_toml(tmp_path, content, cause):
    (tmp_path / "run.toml").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load_toml(tmp_path / "run.toml")
