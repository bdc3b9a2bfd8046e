"""OPA over HTTP. The facts are data, keyed so that a decision looks at one role of one broker."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from msgspec import json

from benchmarks.speed import PEERS
from benchmarks.speed.load.connection import Call
from benchmarks.speed.load.generator import CONNECTION_PER_CALL, Load
from benchmarks.speed.load.http1 import JsonRequests
from benchmarks.speed.processes import scratch, serving
from benchmarks.speed.rounds import Run
from benchmarks.speed.workload import ROLES, WITHHELD, questions
from tests.support.programs import free_port

PROGRAM = PEERS / "conda/bin/opa"

# Replacing glob.match with sets of names and prefixes was no faster.
_POLICY = """
package authz

default allow := false

allow if {
    not data.withheld[input.broker_id][input.capability]
    some pattern in data.roles[input.broker_id][input.role]
    glob.match(pattern, null, input.capability)
}
"""
_DATA = {
    "roles": dict.fromkeys(WITHHELD, ROLES),
    "withheld": {broker: dict.fromkeys(names, True) for broker, names in WITHHELD.items()},
}


@contextmanager
def check() -> Iterator[Run]:
    port = free_port()
    calls = [Call(json.encode({"input": q._asdict()}), [q.allowed()]) for q in questions()]
    command = [
        *(PROGRAM, "run", "--server", f"--addr=127.0.0.1:{port}", "--log-level=error"),
        *("--skip-version-check", "--optimize-store-for-read-speed", "policy.rego", "data.json"),
    ]
    with scratch() as folder:
        (folder / "policy.rego").write_text(_POLICY)
        (folder / "data.json").write_bytes(json.encode(_DATA))
        with serving(command, folder, port) as pid:
            yield Load(
                partial(JsonRequests, port, "/v1/data/authz/allow", {}),
                CONNECTION_PER_CALL,
                calls,
                lambda body: [json.decode(body).get("result")],
                pid,
            )
