"""authz as people deploy it: caller keys, metrics, a log on disk and synced commits."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from authz import Authority
from benchmarks.speed.processes import SERVER_CORE, on_cores, scratch
from benchmarks.speed.workload import MANIFEST, REFUSED, REQUESTED
from tests.support.programs import EXAMPLES
from tests.support.servers import Server

KEY = "azk_speed"
KEY_HEADER = {"x-authz-key": KEY}
# One hot tenant stays within its budget, because denials write nothing and would inflate the rate.
METERED = {"capability": "search:web", "token": "brgw_speed", "gateway": "acme"}
AMPLE_LIMITS = {"requests_day": 10**12, "units_day": 10**12, "cost_usd_day": 10**6}


def tenant_headers(check: Mapping[str, str]) -> dict[str, str]:
    """The headers in which a tenant would send a Check's token to a proxy, if it has one."""
    if "token" not in check:
        return {}
    return {"authorization": f"Bearer {check['token']}", "x-blackrack-gateway": check["gateway"]}


def prepare(folder: Path, db: str | None = None) -> dict[str, str]:
    """Fills a store with the workload's facts. Returns the arguments of an Authority over it."""
    capability, tokens = METERED["capability"], folder / "tokens.json"
    terms = {
        "slug": METERED["gateway"],
        "scopes": [capability],
        "limits": {capability: AMPLE_LIMITS},
    }
    tokens.write_text(json.dumps({"tokens": {METERED["token"]: terms}}))
    settings = {
        "db": db or str(folder / "authz.db"),
        "tokens": str(tokens),
        "config": str(EXAMPLES / "authz.toml"),
    }
    with Authority(**settings) as authority:
        for broker_id, refused in REFUSED.items():
            approved = [name for name in REQUESTED if name not in refused]
            authority.register(broker_id=broker_id, manifest=MANIFEST)
            authority.consent(broker_id=broker_id, approved=True, capabilities=approved)
            if refused:
                authority.consent(broker_id=broker_id, approved=False, capabilities=refused)
    return settings


@contextmanager
def deployed(
    db: str | None = None, workers: int = 1, cores: Sequence[int] = SERVER_CORE
) -> Iterator[Server]:
    with (
        scratch() as folder,
        served(folder, "enforcer", cores, workers=workers, **prepare(folder, db)) as server,
    ):
        yield server


@contextmanager
def served(
    folder: Path, role: str, cores: Sequence[int] = SERVER_CORE, **flags: object
) -> Iterator[Server]:
    keys = folder / "keys.json"
    keys.write_text(json.dumps({"keys": {KEY: {"name": "speed", "role": role}}}))
    with ExitStack() as running:
        with on_cores(cores):
            server = running.enter_context(Server(folder, keys=keys, http=True, **flags))
        yield server
