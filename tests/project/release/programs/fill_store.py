"""Fills an empty store with every kind of row. Usage: DB FOLDER.

It writes `tokens.json` and `authz.toml` to FOLDER, and prints what it issued, reserved and listed.
"""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path

from authz import Authority, UsageStatus
from tests.project.release.programs.listings import list_everything
from tests.support.clocks import Clock

DAY = 86_400
COOLDOWN_SECONDS = 600
CONFIG = f"""
[metered."search:web"]
ladder = ["brave", "perplexity"]

[metered."tts:speak"]
ladder = ["flaky", "steady"]

[breakers]
failures = 2
cooldown_seconds = {COOLDOWN_SECONDS}
"""
FILE_TOKENS = {
    "brgw_file": {"slug": "globex", "scopes": ["tts:speak"]},
    "brgw_leaked": {"slug": "leaked", "scopes": ["search:web"]},
}
LIMITS = {
    "search:web": {"requests_day": 10, "units_day": 1000, "cost_usd_day": 2.5},
    "browser:cloud": {"max_session_cost_usd": 0.25, "max_raw_timeout_minutes": 15},
}
MANIFEST = {
    "capabilities": ["guild", "search:web"],
    "capabilities_required": ["scheduler"],
    "permissions": {"network": True, "storage": False},
    "role_defs": {"editor": {"caps": ["search:*", "rooms.write"]}},
    "about": {"name": "Notés", "version": 10, "ratio": 0.5, "tags": [None, True]},
}
# Calls that are left unreported, by idempotency key. Together they set each fingerprinted field.
OPEN_CALLS = {
    "bare": {"capability": "search:web"},
    "full": {
        "capability": "search:web",
        "broker_id": "notes",
        "role": "editor",
        "cluster": "us",
        "provider": "perplexity",
        "units": 100,
        "cost_usd": 0.5,
        "content": "weather in Paris",
    },
    "session": {"capability": "browser:cloud", "browser": {"max_session_cost_usd": 1}},
    "free": {
        "capability": "browser:cloud",
        "browser": {"resource_owner": {"agent": "scout", "user": "ann"}},
    },
}


def open_authority(db, folder, clock):
    return Authority(db, tokens=folder / "tokens.json", config=folder / "authz.toml", clock=clock)


def add_brokers(authority):
    def answer(broker_id, approved, *capabilities, cluster=None):
        authority.consent(
            broker_id=broker_id, cluster=cluster, approved=approved, capabilities=capabilities
        )

    authority.register(broker_id="notes", manifest=MANIFEST, actor="ann", caller="edge")
    answer("notes", True, "guild", "network", "scheduler", "search:web")
    answer("notes", True, "guild", "search:web", cluster="us")
    answer("notes", False, "rooms.write", "theme", cluster="us")
    authority.register(broker_id="notes", cluster="eu", manifest={"capabilities": ["ledger"]})
    answer("notes", True, "ledger", cluster="eu")

    for broker_id in ("pending", "drifted", "removed"):
        authority.register(broker_id=broker_id, manifest={"capabilities": ["network", "scheduler"]})
    answer("drifted", True, "network", "scheduler")
    authority.register(broker_id="drifted", manifest={"capabilities": ["network", "ledger"]})
    answer("removed", True, "scheduler")
    answer("removed", False, "network")
    authority.unregister(broker_id="removed")


def add_tokens(authority):
    """Returns each issued token's secret, by what became of it."""
    (leaked,) = authority.list_tokens(tenant="leaked")
    authority.revoke_token(token_id=leaked.token_id, actor="ann")
    issued = {
        "live": authority.issue_token(
            tenant="acme",
            scopes=list(LIMITS),
            limits=LIMITS,
            expires_at=datetime(2031, 1, 1, tzinfo=UTC),
            browser_owner={"agent": "scout", "user": "ann"},
            browser_allowed_agents=["scout"],
        )
    }
    for name in ("updated", "inactive", "expired", "revoked"):
        issued[name] = authority.issue_token(tenant=name, scopes=["search:web"])
    authority.update_token(
        token_id=issued["updated"].token_id,
        limits={"search:web": {"requests_day": 0}},
        browser_allowed_agents=[],
    )
    authority.update_token(token_id=issued["inactive"].token_id, active=False)
    past = datetime(2030, 1, 1, tzinfo=UTC)
    authority.update_token(token_id=issued["expired"].token_id, expires_at=past)
    authority.revoke_token(token_id=issued["revoked"].token_id)
    return {name: token.token for name, token in issued.items()}


def add_usage(authority, clock, secret):
    """Returns the open reservations. Today's searches total 3 calls, 147 units and $0.875."""

    def reserve(**fields):
        return (
            authority.check(**{"token": secret, "gateway": "acme"} | fields)
            .require()
            .reservation_id
        )

    search = {"capability": "search:web"}
    unreported = {"yesterday": reserve(**search, units=500, cost_usd=2)}
    clock.advance(DAY)
    authority.usage(
        reservation_id=reserve(**search, request_id="reported", idempotency_key="reported"),
        provider="perplexity",
        status=UsageStatus.OK,
        units=40,
        cost_usd=0.25,
        latency_ms=12.5,
        content_hash="ab" * 16,
        earlier_attempts=[
            {
                "provider": "brave",
                "status": UsageStatus.UPSTREAM_ERROR,
                "units": 7,
                "cost_usd": 0.125,
                "latency_ms": 3,
            }
        ],
    )
    authority.usage(reservation_id=reserve(**search, units=9), status=UsageStatus.NOT_SENT)
    unreported |= {key: reserve(**call, idempotency_key=key) for key, call in OPEN_CALLS.items()}

    # The two errors open the circuit of the provider "flaky".
    speak = {"token": "brgw_file", "gateway": "globex", "capability": "tts:speak"}
    for status in ("UNSPECIFIED", "CLIENT_ERROR", "UPSTREAM_ERROR", "UPSTREAM_ERROR"):
        authority.usage(reservation_id=reserve(**speak), status=UsageStatus[status])
    return unreported


def main(db, folder):
    (folder / "authz.toml").write_text(CONFIG)
    (folder / "tokens.json").write_text(json.dumps({"tokens": FILE_TOKENS}))
    clock = Clock(folder)
    clock.advance(-DAY)
    with open_authority(db, folder, clock) as authority:
        add_brokers(authority)
        secrets = add_tokens(authority)
        unreported = add_usage(authority, clock, secrets["live"])
        return {"secrets": secrets, "unreported": unreported, "listed": list_everything(authority)}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], Path(sys.argv[2]))))
