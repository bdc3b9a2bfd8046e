import json

import pytest

from authz import Authority
from tests.support.clocks import Clock


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path)


@pytest.fixture
def db(tmp_path):
    """Where an empty store is to be kept."""
    return str(tmp_path / "authz.db")


@pytest.fixture
def authority(db, clock):
    with Authority(db, clock=clock) as authority:
        yield authority


@pytest.fixture
def write_tokens(tmp_path):
    """`write_tokens(secret={"slug": ...})` replaces the tokens file, and returns its path."""

    def write(**tokens):
        draft = tmp_path / "tokens.new"
        draft.write_text(json.dumps({"tokens": tokens}))
        return draft.replace(tmp_path / "tokens.json")

    return write
