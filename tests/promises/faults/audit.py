"""Compares the replies that callers received with what the store holds."""

from collections import Counter, defaultdict

from tests.promises.faults.load import ESTIMATE
from tests.support.books import assert_books_balance, everything

_BATCH = 1000


def audit(load, door):
    """Fails if any promise was broken, listing each kind of violation with an example."""
    events = everything(door, "list_usage_events", "events")
    found = defaultdict(list)
    for complaint, example in (
        *load.wrong_answers,
        *_charges(load, {event["reservation_id"]: event for event in events}),
        *_budgets(load, Counter(event["tenant"] for event in events)),
        *_revocations(load, door),
        *_books(door),
    ):
        found[complaint].append(example)
    if found:
        lines = (f"{name}: {len(each)}, such as {each[0]!s:.300}" for name, each in found.items())
        raise AssertionError("\n".join(["the audit failed", *lines]))


def _charges(load, events):
    # Every key was retried until it was answered, so any other event is a second charge.
    for reservation_id in events.keys() - load.admitted.keys():
        yield "charged twice, or for a denial", events[reservation_id]
    for reservation_id, budget in load.admitted.items():
        reported = reservation_id in load.reported
        told = {"tenant": budget.tenant, "reported": reported, "requests": 1}
        told |= budget.truth if reported else ESTIMATE
        if reservation_id not in events:
            yield "acknowledged and lost", reservation_id
        elif (stored := {name: events[reservation_id].get(name) for name in told}) != told:
            yield "stored otherwise than acknowledged", f"{stored}, not {told}"


def _budgets(load, charged):
    for budget in {budget.tenant: budget for budget in load.admitted.values()}.values():
        if (calls := charged[budget.tenant]) > budget.calls:
            yield "overshoot", f"{budget.tenant} got {calls} calls from a budget for {budget.calls}"
    for tenant, budget in load.used_up.items():
        if (calls := charged[tenant]) < budget.calls:
            yield "denied early", f"{tenant} got {calls} calls from a budget for {budget.calls}"


def _revocations(load, door):
    for start in range(0, len(load.revoked), _BATCH):
        checks, reasons = zip(*load.revoked[start : start + _BATCH], strict=True)
        results = door.call("batch_check", checks=list(checks))["results"]
        for result, reason in zip(results, reasons, strict=True):
            if result["reason"] != reason:
                yield "revocation lost", result


def _books(door):
    try:
        assert_books_balance(door)
    except AssertionError as error:
        yield "books out of balance", error
