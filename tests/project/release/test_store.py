"""Today's code opens a store that a release wrote, and carries on where the release stopped."""

import pytest

from authz import AlreadyExists, BrokerState, Reason, UsageStatus
from tests.project.release.comparing import PROSE, assert_nothing_broke, losses
from tests.project.release.programs import fill_store
from tests.project.release.programs.listings import list_everything
from tests.project.release.stores import ReleasedStore


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def store(request, release, tmp_path_factory):
    postgres = request.getfixturevalue("postgres") if request.param == "postgres" else None
    return ReleasedStore(release, tmp_path_factory.mktemp("store"), postgres)


@pytest.fixture
def authority(store, clock):
    with fill_store.open_authority(store.copy(), store.folder, clock) as authority:
        yield authority


@pytest.fixture
def acme(store):
    return {"token": store.secrets["live"], "gateway": "acme"}


def remaining(answer):
    budget = answer.budget
    return budget.requests_remaining, budget.units_remaining, budget.cost_usd_remaining


def test_the_release_left_rows_in_every_table(store):
    counts = store.row_counts()
    assert "events" in counts
    assert [table for table, count in counts.items() if not count] == []


def test_everything_is_listed_as_the_release_listed_it(release, store, authority):
    assert_nothing_broke(release, losses(store.listed, list_everything(authority), reworded=PROSE))


def test_exactly_the_remaining_budget_can_be_spent(authority, acme):
    def search(**estimate):
        return authority.check(**acme, capability="search:web", **estimate)

    assert search(units=854).reason is Reason.UNIT_BUDGET_EXHAUSTED
    assert search(cost_usd=1.625000001).reason is Reason.COST_BUDGET_EXHAUSTED
    assert [search().allowed for _ in range(6)] == [True] * 6
    last = search(units=853, cost_usd=1.625)
    assert (last.allowed, remaining(last)) == (True, (0, 0, 0))
    assert search().reason is Reason.REQUEST_BUDGET_EXHAUSTED


def test_an_open_reservation_settles_once_on_the_day_it_was_made(store, authority):
    def settle(name, units):
        settled = authority.usage(reservation_id=store.unreported[name], units=units, cost_usd=0.25)
        return settled.duplicate, remaining(settled)

    # The estimate was 100 units and $0.50.
    assert settle("full", units=30) == (False, (7, 923, 1.875))
    assert settle("full", units=60) == (True, (7, 923, 1.875))
    assert settle("yesterday", units=5) == (False, (7, 923, 1.875))
    for group_by in (["day"], ["day", "tenant"]):
        yesterday = authority.usage_summary(end_day="2030-01-14", group_by=group_by)
        assert [(row.requests, row.units, row.unreported) for row in yesterday] == [(1, 5, 0)]


def test_an_old_idempotency_key_replays_and_charges_nothing(store, authority, acme):
    before = list(authority.limits_status())
    for key, call in fill_store.OPEN_CALLS.items():
        again = authority.check(**acme, **call, idempotency_key=key)
        assert (again.replayed, again.reservation_id) == (True, store.unreported[key])

    search = {**acme, "capability": "search:web"}
    assert authority.check(**search, idempotency_key="reported").reason is Reason.ALREADY_SETTLED
    with pytest.raises(AlreadyExists):
        authority.check(**search, units=1, idempotency_key="bare")
    assert list(authority.limits_status()) == before


def test_the_same_manifest_keeps_its_hash_and_its_consent(store, authority):
    released_hash = store.listed["notes in default"]["capability_hash"]
    for broker_id, state in (("notes", BrokerState.ACTIVE), ("new", BrokerState.PENDING)):
        broker = authority.register(broker_id=broker_id, manifest=fill_store.MANIFEST)
        assert (broker.capability_hash, broker.state) == (released_hash, state)


def test_approvals_refusals_and_drift_hold(authority):
    expected = {
        ("notes", "default", "rooms.write"): Reason.ALLOWED,
        ("notes", "default", "storage"): Reason.NOT_REQUESTED,
        ("notes", "us", "guild.tasks.write"): Reason.ALLOWED,
        ("notes", "us", "rooms.write"): Reason.CONSENT_REFUSED,
        ("notes", "us", "theme"): Reason.CONSENT_REFUSED,
        ("notes", "us", "network"): Reason.CONSENT_REQUIRED,
        ("notes", "eu", "ledger"): Reason.ALLOWED,
        ("notes", "eu", "network"): Reason.NOT_REQUESTED,
        ("pending", "default", "network"): Reason.CONSENT_REQUIRED,
        ("drifted", "default", "network"): Reason.CAPABILITY_DRIFTED,
        ("removed", "default", "scheduler"): Reason.BROKER_UNKNOWN,
    }

    def reason(broker_id, cluster, capability):
        return authority.check(broker_id=broker_id, cluster=cluster, capability=capability).reason

    assert {question: reason(*question) for question in expected} == expected

    # A removed broker keeps its refusals and loses its approvals.
    authority.register(broker_id="removed", manifest={"capabilities": ["network", "scheduler"]})
    assert reason("removed", "default", "network") is Reason.CONSENT_REFUSED
    assert reason("removed", "default", "scheduler") is Reason.CONSENT_REQUIRED


def test_revocations_and_terms_of_tokens_hold(store, authority, acme):
    secrets = store.secrets | {"leaked": "brgw_leaked"}
    expected = {
        "updated": Reason.REQUEST_BUDGET_EXHAUSTED,
        "inactive": Reason.TOKEN_REVOKED,
        "expired": Reason.TOKEN_EXPIRED,
        "revoked": Reason.TOKEN_REVOKED,
        "leaked": Reason.TOKEN_REVOKED,
    }
    assert {
        name: authority.check(token=secrets[name], gateway=name, capability="search:web").reason
        for name in expected
    } == expected

    browser = {"max_session_cost_usd": 9, "raw_timeout_minutes": 60}
    capped = authority.check(**acme, capability="browser:cloud", browser=browser).obligations
    assert (capped.max_session_cost_usd, capped.max_raw_timeout_minutes) == (0.25, 15)


def test_an_open_circuit_stays_open_until_its_cooldown_ends(authority, clock):
    speak = {"token": "brgw_file", "gateway": "globex", "capability": "tts:speak"}
    clock.advance(fill_store.COOLDOWN_SECONDS - 1)
    assert authority.check(**speak).providers == ("steady",)
    clock.advance(1)
    probe = authority.check(**speak)
    assert probe.providers == ("flaky", "steady")
    authority.usage(reservation_id=probe.reservation_id, status=UsageStatus.OK)
    assert authority.readiness().degraded_providers == ()
