"""What a user's machine may lack. CI may not."""

import os

import pytest


def require(available, reason):
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
