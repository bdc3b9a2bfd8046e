"""The product must answer as the naive model does, all through seeded random histories."""

import random
import re
from contextlib import closing
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import pytest

from tests.promises import model as rules
from tests.promises.model import BUDGETS, CATALOG, DAY, Model, Rejected
from tests.support.books import assert_books_balance
from tests.support.clocks import NOON
from tests.support.doors import GrpcDoor, LibraryDoor, Refused

SEEDS = range(20)
STEPS = 300

BROKERS = ["ventaris", "ventaris", "hello"]
CLUSTERS = ["", "", "", "default", "staging"]
TENANTS = ["acme", "acme", "globex"]
SCOPES = ["search:web", "search:web", "voice:call", "network"]
REQUESTABLE = sorted({*CATALOG, *SCOPES})
UNASKED = sorted(rules.DEFAULTS | rules.covered(CATALOG))  # held by default, or through a cover
ROLE_NAMES = ["task.approve", "message.post", "message", "room.read"]
ROLES = ["owner", "room.owner", "admin", "guest", "approver", "stranger"]
ROLE_DEFS = {
    "approver": {"caps": ["task.*", "settle.trigger", "search:web"]},
    "guest": {"caps": []},
    "owner": {"caps": ["room.read"]},
}
# Tenths, whose sums a float gets wrong.
DOLLARS = [0, 0.1, 0.2, 0.3]
LIMITS = {"requests_day": [0, 3, 6, 9], "units_day": [4, 10], "cost_usd_day": [0.3, 0.7]}
# The model makes up its own, so these need only pair off with the product's.
OPAQUE = ("token", "token_id", "reservation_id", "capability_hash")


class Author(random.Random):
    """Makes up requests. It looks at the model so that most of them get past the first stage."""

    def __init__(self, seed, model):
        super().__init__(seed)
        self.model, self.hashes, self.keyed = model, [], []

    def step(self):
        weights = {
            self.register: 8,
            self.consent: 14,
            self.unregister: 1.5,
            self.issue_token: 4,
            self.revoke_token: 2,
            self.check_broker: 25,
            self.check_token: 25,
            self.retry: 8,
            self.usage: 10,
            self.midnight: 1,
            self.restart: 0.7,
        }
        return self.choices(list(weights), weights.values())[0]()

    def chance(self, probability):
        return self.random() < probability

    def some(self, items, most):
        return self.sample(sorted(items), self.randint(0, min(most, len(items))))

    def maybe(self, **choices):
        return {name: self.choice(values) for name, values in choices.items() if self.chance(0.5)}

    def place(self):
        return {"broker_id": self.choice(BROKERS), "cluster": self.choice(CLUSTERS)}

    def names_for(self, place):
        broker = self.model.broker(**place)
        if broker and broker.requested and self.chance(0.7):
            return sorted(broker.requested | broker.asked | broker.given_up | broker.refused)
        return REQUESTABLE + ROLE_NAMES

    def register(self):
        if self.model.manifests and self.chance(0.5):  # a copy, a rollback or a small upgrade
            manifest = dict(self.choice(list(self.model.manifests.values())))
        else:
            manifest = {"capabilities": self.some([*REQUESTABLE, "guild", "search:web"], 4)}
        manifest |= self.maybe(
            capabilities_required=[[], ["rooms.write"], ["search:web"]] * 4 + [["netwrok"]],
            permissions=[{self.choice(REQUESTABLE): True}, {self.choice(UNASKED): False}],
            role_defs=[{role: ROLE_DEFS[role] for role in self.some(ROLE_DEFS, 3)}],
        )
        return "register", {**self.place(), "manifest": manifest}

    def consent(self):
        place = self.place()
        fields = {"capabilities": self.some(self.names_for(place), 3), "approved": self.chance(0.7)}
        if self.hashes and self.chance(0.3):
            fields["capability_hash"] = self.choice(self.hashes[-3:])
        return "consent", place | fields

    def unregister(self):
        return "unregister", self.place()

    def issue_token(self):
        limits = {name: self.maybe(**LIMITS) for name in self.some(SCOPES, 2)}
        scopes = sorted(set(self.sample(SCOPES, 3)))
        fields = {"tenant": self.choice(TENANTS), "scopes": scopes, "limits": limits}
        if self.chance(0.3):
            fields["expires_at"] = self.next_midnight() + self.choice([0, 1])
        return "issue_token", fields

    def revoke_token(self):
        return "revoke_token", {"token_id": self.choice([*self.model.tokens, "unknown"])}

    def check_broker(self):
        place = self.place()
        if self.chance(0.5):
            return "check", place | {"capability": self.choice(self.names_for(place))}
        names = self.choice([self.names_for(place), ROLE_NAMES])
        return "check", place | {"capability": self.choice(names), "role": self.choice(ROLES)}

    def check_token(self):
        token = self.choice(list(self.model.tokens)[-4:] * 4 + ["unknown"])
        tenant = self.model.tokens[token]["tenant"] if token != "unknown" else "acme"
        fields = {"capability": self.choice(SCOPES), "token": token, "gateway": tenant}
        if self.chance(0.1):
            del fields[self.choice(["token", "gateway"])]
            fields |= self.maybe(gateway=TENANTS)
        if self.chance(0.3):
            fields |= self.place() | self.maybe(role=ROLES)
        fields |= self.maybe(units=[1, 2, 5], cost_usd=DOLLARS[1:], dry_run=[False, False, True])
        if self.chance(0.4):
            fields["idempotency_key"] = f"key {self.randrange(20)}"
            self.keyed.append(fields)
        return "check", fields

    def retry(self):
        if not self.keyed:
            return self.check_token()
        changes = self.maybe(units=[1, 3], cluster=CLUSTERS) if self.chance(0.3) else {}
        return "check", self.choice(self.keyed[-5:]) | self.maybe(dry_run=[False, True]) | changes

    def usage(self):
        recent = list(range(len(self.model.events)))[-6:]
        status = self.choice(["OK", "NOT_SENT", "UPSTREAM_ERROR", "CLIENT_ERROR", "UNSPECIFIED"])
        return "usage", {
            "reservation_id": self.choice(recent * 3 + ["unknown"]),
            "status": f"USAGE_STATUS_{status}",
            **self.maybe(units=[0, 1, 7], cost_usd=DOLLARS),
        }

    def midnight(self):
        """To the stroke of it, or to the second before."""
        return "wait", {"seconds": self.next_midnight() - self.model.now - self.choice([0, 0, 1])}

    def restart(self):
        return "restart", {}

    def next_midnight(self):
        return (self.model.now // DAY + 1) * DAY


@cache
def history(seed):
    """Each step as (operation, fields, the model's answer)."""
    model = Model(NOON)
    author, steps = Author(seed, model), []
    for _ in range(STEPS):
        operation, fields = author.step()
        answer = {}
        if operation == "wait":
            model.now += fields["seconds"]
        elif operation != "restart":
            try:
                answer = getattr(model, operation)(**fields)
            except Rejected as error:
                answer = {"error": str(error)}
        if "capability_hash" in answer:
            author.hashes.append(answer["capability_hash"])
        steps.append((operation, fields, answer))
    return [*steps, ("limits_status", {}, model.limits_status())]


def amounts(reply, suffix):
    return {kind: reply[kind + suffix] for kind in BUDGETS if kind + suffix in reply}


def in_the_models_terms(reply):
    reply = reply.get("broker", reply)
    answer = {key: reply[key] for key in (*OPAQUE, "replayed", "duplicate") if reply.get(key)}
    if "reason" in reply:
        answer["reason"] = reply["reason"].removeprefix("REASON_")
        assert reply["allowed"] is (answer["reason"] == "ALLOWED")
    if "state" in reply:
        answer["state"] = reply["state"].removeprefix("BROKER_STATE_")
    if "budget" in reply:
        answer["left"] = amounts(reply["budget"], "_remaining")
    return answer


def ask(door, operation, fields):
    if "expires_at" in fields:
        fields["expires_at"] = datetime.fromtimestamp(fields["expires_at"], UTC).isoformat()
    try:
        reply = door.call(operation, **fields)
    except Refused as error:
        return {"error": error.code}
    if operation == "limits_status":
        return {
            "limits": [
                (
                    row["tenant"],
                    row["capability"],
                    amounts(row, "_used"),
                    amounts(row, "_remaining"),
                )
                for row in reply.get("limits", ())
            ]
        }
    return {} if operation == "revoke_token" else in_the_models_terms(reply)


@pytest.mark.stores
@pytest.mark.parametrize(
    ("open_door", "seed"), [*((LibraryDoor, seed) for seed in SEEDS), (GrpcDoor, SEEDS[0])]
)
def test_the_product_agrees_with_the_model(open_door, seed, tmp_path, db, clock):
    to_product, to_model = ({key: {} for key in OPAQUE} for _ in range(2))
    with closing(open_door(tmp_path, db=db, clock=clock)) as door:
        for number, (operation, fields, expected) in enumerate(history(seed)):
            if operation == "wait":
                clock.advance(fields["seconds"])
            elif operation == "restart":
                door.restart()
            else:
                known = {k: to_product[k].get(v, v) for k, v in fields.items() if k in OPAQUE}
                answer = ask(door, operation, fields | known)
                for key in answer.keys() & expected.keys() & set(OPAQUE):
                    paired = to_product[key].setdefault(expected[key], answer[key])
                    to_model[key].setdefault(paired, expected[key])
                    answer[key] = to_model[key].get(answer[key], answer[key])
                assert answer == expected, f"step {number}: {operation} {fields}"
        assert_books_balance(door)


def test_the_histories_reach_every_outcome_that_the_model_knows():
    source = Path(rules.__file__).read_text()
    # Reasons, states and error codes are the model's only keywords and strings in capitals.
    known = set(re.findall(r'\b[A-Z_]{4,}(?==|")', source)) - {"USAGE_STATUS_NOT_SENT"}
    known -= {*BUDGETS.values(), "_BUDGET_EXHAUSTED"}
    known |= {f"{name}_BUDGET_EXHAUSTED" for name in BUDGETS.values()}
    answers = [answer for seed in SEEDS for _, _, answer in history(seed)]
    assert {a.get("reason") or a.get("state") or a.get("error") for a in answers} == {*known, None}
    assert {"replayed", "duplicate"} <= {key for answer in answers for key in answer}


def test_the_history_that_goes_over_grpc_has_every_operation():
    assert {operation for operation, _, _ in history(SEEDS[0])} == {
        operation for seed in SEEDS for operation, _, _ in history(seed)
    }
