"""Cerbos over gRPC. A broker is a kind of resource, with a policy that needs no conditions."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from benchmarks.speed import PEERS
from benchmarks.speed.load.connection import Call
from benchmarks.speed.load.generator import MULTIPLEXED, Load, Shape
from benchmarks.speed.load.http2 import GrpcCalls
from benchmarks.speed.load.through_client import through_client
from benchmarks.speed.processes import scratch, serving
from benchmarks.speed.rounds import Run
from benchmarks.speed.workload import REQUEST_ID, ROLES, WITHHELD, Question, batches, questions
from tests.support.programs import free_port

PROGRAM = PEERS / "npm/node_modules/@cerbos/cerbos-linux-x64/cerbos-linux-x64"
SDK_PYTHON = PEERS / "cerbos-sdk/bin/python"
_SERVICE, _METHOD = "cerbos.svc.v1.CerbosService", "CheckResources"
_EFFECT_ALLOW = 1


def check(
    shape: Shape = MULTIPLEXED, asked: Callable[[], list[Question]] = questions
) -> AbstractContextManager[Run]:
    return _checking([[question] for question in asked()], shape)


def check_with_ids() -> AbstractContextManager[Run]:
    return _checking([[question] for question in questions()], request_id=REQUEST_ID)


def batch_check() -> AbstractContextManager[Run]:
    return _checking(batches())


@contextmanager
def client_check() -> Iterator[Run]:
    with (
        _served() as (port, pid),
        through_client(SDK_PYTHON, "cerbos_client", [f"127.0.0.1:{port}"], pid) as run,
    ):
        yield run


@contextmanager
def _served() -> Iterator[tuple[int, int]]:
    """Yields the port and the process id."""
    port = free_port()
    with scratch() as folder, serving(_configure(folder, port), folder, port) as pid:
        yield port, pid


@contextmanager
def _checking(
    groups: Sequence[Sequence[Question]], shape: Shape = MULTIPLEXED, **more: str
) -> Iterator[Run]:
    with _served() as (port, pid):
        request_type, response_type = _message_types(port)

        def decisions_in(body: bytes) -> list[bool]:
            results = response_type.FromString(body).results
            return [effect == _EFFECT_ALLOW for each in results for effect in each.actions.values()]

        calls = [
            Call(
                request_type(**_request(group), **more).SerializeToString(),
                [q.allowed() for q in group],
            )
            for group in groups
        ]
        connect = partial(GrpcCalls, port, f"/{_SERVICE}/{_METHOD}", {})
        yield Load(connect, shape, calls, decisions_in, pid)


def _request(group: Sequence[Question]) -> dict[str, Any]:
    return {
        "principal": {"id": "user", "roles": [group[0].role]},
        "resources": [
            {
                "resource": {"kind": question.broker_id, "id": str(n)},
                "actions": [question.capability],
            }
            for n, question in enumerate(group)
        ],
    }


def _policy(broker_id: str) -> dict[str, Any]:
    rules = [
        {"roles": [role], "actions": patterns, "effect": "EFFECT_ALLOW"}
        for role, patterns in ROLES.items()
    ]
    if withheld := WITHHELD[broker_id]:
        rules.append({"roles": ["*"], "actions": withheld, "effect": "EFFECT_DENY"})
    return {
        "apiVersion": "api.cerbos.dev/v1",
        "resourcePolicy": {"resource": broker_id, "version": "default", "rules": rules},
    }


def _configure(folder: Path, port: int) -> list[str | Path]:
    """Writes the configuration and policies, and returns the command that starts Cerbos."""
    policies, config = folder / "policies", folder / "config.yaml"
    policies.mkdir()
    for broker_id in WITHHELD:
        (policies / f"{broker_id}.json").write_text(json.dumps(_policy(broker_id)))
    settings = {
        "server": {
            "grpcListenAddr": f"127.0.0.1:{port}",
            "httpListenAddr": f"127.0.0.1:{free_port()}",
        },
        "storage": {"driver": "disk", "disk": {"directory": str(policies)}},
        "audit": {"enabled": False},
        "telemetry": {"disabled": True},
    }
    config.write_text(json.dumps(settings))
    return [PROGRAM, "server", f"--config={config}", "--log-level=error"]


def _message_types(port: int) -> tuple[Any, Any]:
    """Gets the message types by reflection, so that neither the SDK nor its stubs are needed."""
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        pool = DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        method = pool.FindServiceByName(_SERVICE).methods_by_name[_METHOD]
        return GetMessageClass(method.input_type), GetMessageClass(method.output_type)
