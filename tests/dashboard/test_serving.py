import socket
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from recallboard_dashboard import access_for
from recallboard_dashboard.__main__ import streamlit_arguments
from tests.support.browser import dashboard


@pytest.mark.parametrize(
    ("host", "mode", "expected"),
    [
        ("127.0.0.1", "auto", (True, True)),
        ("::1", "auto", (True, True)),
        ("localhost", "read-only", (False, False)),
        ("0.0.0.0", "auto", (False, False)),
        ("lab.example", "auto", (False, False)),
        (None, None, (False, False)),
        ("0.0.0.0", "allow-launch", (True, False)),
    ],
)
def test_the_address_decides_what_a_visitor_may_do(host, mode, expected):
    access = access_for(host, mode)
    assert (access.may_change, access.may_name_files) == expected
    assert access.may_change or "read-only" in access.refusal


def test_usage_statistics_are_off_and_other_host_names_refused():
    flags = streamlit_arguments("127.0.0.1", 8501)
    assert "--browser.gatherUsageStats=false" in flags
    hosts = [flag.partition("=")[2] for flag in flags if "allowedHosts" in flag]
    assert hosts == ["127.0.0.1", "localhost"]


def test_streamlit_finds_no_pages_of_its_own_to_run():
    script = Path(streamlit_arguments("127.0.0.1", 8501)[1])
    assert script.is_file()
    assert not script.with_name("pages").exists()


def test_the_server_listens_on_loopback_and_ends_with_its_command(store_folder):
    with dashboard(store_folder) as address:
        children = psutil.Process().children(recursive=True)
        [server] = [
            each
            for each in children
            if {"recallboard_dashboard", str(store_folder)} <= set(_command(each))
        ]
        listening = [
            tuple(each.laddr) for each in server.net_connections() if each.status == "LISTEN"
        ]
        assert listening == [("127.0.0.1", urlsplit(address).port)]
    assert not server.is_running()


def _command(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def test_a_port_in_use_is_a_short_error(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("dashboard", "--no-browser", "--port", taken.getsockname()[1], expect=2)
    assert "Give another --port" in result.stderr
