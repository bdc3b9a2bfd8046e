"""The gRPC server, from binding its port to a graceful stop."""

from collections.abc import Iterator
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from authz import FailedPrecondition

from ..dispatch.admission import Pool
from ..dispatch.dispatcher import Dispatcher
from .health import Health
from .services import add_services
from .streams import Streams

_HEALTH_THREADS = 16
# gRPC's own queue, before ours. What overflows it is CANCELLED, so it is long enough for a burst.
_MOST_UNREAD_CALLS = 20_000
_LARGEST_MESSAGE_BYTES = 16 * 1024 * 1024
# Balancing is by connection, so connections must end for load to reach a new worker or replica.
_CONNECTION_AGE_SECONDS = 30


class GrpcServer:
    def __init__(
        self,
        dispatcher: Dispatcher,
        address: str,
        *,
        credentials: grpc.ServerCredentials | None = None,
        shared: bool = False,
    ) -> None:
        for_health = Pool("authz-health", threads=_HEALTH_THREADS, backlog=0)
        self._server = grpc.server(
            for_health,  # All else names its pool.
            options=[
                ("grpc.so_reuseport", shared),
                ("grpc.max_receive_message_length", _LARGEST_MESSAGE_BYTES),
                ("grpc.server.max_pending_requests", _MOST_UNREAD_CALLS),
                ("grpc.server.max_pending_requests_hard_limit", _MOST_UNREAD_CALLS),
                ("grpc.max_connection_age_ms", _CONNECTION_AGE_SECONDS * 1000),
            ],
        )
        self._streams, calls = Streams(dispatcher), Pool.for_calls("authz-rpc")
        names = add_services(self._server, dispatcher, calls)
        if find_spec("envoy") and find_spec("xds"):
            from .envoy import add_envoy_services

            names += add_envoy_services(self._server, dispatcher, calls, self._streams)
        self._health = Health(["", *names], for_health)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)  # type: ignore[arg-type]
        self._add_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME])
        try:
            if credentials:
                self._server.add_secure_port(address, credentials)
            else:
                self._server.add_insecure_port(address)
        except RuntimeError:
            raise FailedPrecondition(f"cannot listen on {address}") from None
        self.report(bool(dispatcher.readiness()))
        self._server.start()

    def report(self, ready: bool) -> None:
        self._health.report(ready)

    def stop(self, grace_seconds: float) -> None:
        self._health.stop()
        stopped = self._server.stop(grace_seconds)
        self._streams.cancel()
        stopped.wait()

    def _add_reflection(self, names: list[str]) -> None:
        servicer = reflection.ReflectionServicer(names)

        @self._streams.apart
        def reflect(requests: Any, context: grpc.ServicerContext) -> Iterator[Any]:
            with self._streams.admitted("reflection", context):
                yield from servicer.ServerReflectionInfo(requests, context)

        reflection_pb2_grpc.add_ServerReflectionServicer_to_server(  # type: ignore[no-untyped-call]
            SimpleNamespace(ServerReflectionInfo=reflect), self._server
        )
