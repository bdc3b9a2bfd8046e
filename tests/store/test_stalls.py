"""A PostgreSQL whose backends hang while their connections stay open."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psycopg
import pytest

from authz import Authority, Unavailable
from tests.support.programs import eventually

pytestmark = pytest.mark.stores("postgres")


@contextmanager
def backends_frozen(db):
    """Those that serve authz now, in the tests' own PostgreSQL. New connections still work."""
    with psycopg.connect(db) as connection:
        ours = "application_name = 'authz' and datname = current_database()"
        frozen = connection.execute(f"select pid from pg_stat_activity where {ours}").fetchall()
    for (pid,) in frozen:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for (pid,) in frozen:
            os.kill(pid, signal.SIGCONT)


def test_checks_fail_closed_and_then_resume_on_new_connections(authority, db):
    authority.register(broker_id="b", manifest={})
    with backends_frozen(db):
        with pytest.raises(Unavailable, match="not answering"):
            authority.check(broker_id="b", capability="theme")
        eventually(authority.readiness)
        assert authority.check(broker_id="b", capability="theme")


def test_a_change_that_its_caller_gave_up_on_does_not_land_later(authority, db, monkeypatch):
    monkeypatch.setattr("authz.store.writer._GIVE_UP_SECONDS", -1)
    with pytest.raises(Unavailable):
        authority.register(broker_id="late", manifest={})
    with Authority(db) as other:
        assert not other.list_brokers()


def test_reports_leave_a_hung_connection_and_resume(authority, db):
    def listed():
        with suppress(Unavailable):
            return [change.revision for change in authority.list_changes()]

    authority.register(broker_id="b", manifest={})
    assert listed() == [1]
    with ThreadPoolExecutor() as apart, backends_frozen(db):
        assert apart.submit(eventually, listed).result(30) == [1]


def test_a_report_that_gets_no_answer_is_given_up(authority, db, monkeypatch):
    monkeypatch.setattr("authz.store.postgres.engine._REPORT_SECONDS", 0.1)
    with ThreadPoolExecutor() as apart, psycopg.connect(db) as blocker:
        blocker.execute("lock table events")
        with pytest.raises(Unavailable):
            apart.submit(authority.list_usage_events).result(20)
    monkeypatch.undo()
    assert not authority.list_usage_events()
