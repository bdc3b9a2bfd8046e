"""One server process, from binding its port to a graceful stop."""

import logging
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from authz import Authority, FailedPrecondition
from authz.wire import SERVICES

from . import grpc_door
from .addresses import Address

log = logging.getLogger("authz")

# Each call that waits for a commit holds a thread, so this is also the largest group commit.
_THREADS = 128
_GRACE_SECONDS = 5
_LARGEST_MESSAGE_BYTES = 16 * 1024 * 1024


def serve(authority: Authority, listen: Address) -> None:
    """Serve until SIGTERM or SIGINT, then finish the calls that are under way."""
    if not listen.is_local:
        raise FailedPrecondition(f"{listen} is not a loopback address, and this server is open")
    stopping = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stopping.set())

    server = grpc.server(
        ThreadPoolExecutor(_THREADS, "authz-rpc"),
        options=[
            ("grpc.so_reuseport", False),  # or a second server would share the port in silence
            ("grpc.max_receive_message_length", _LARGEST_MESSAGE_BYTES),
        ],
    )
    grpc_door.add_services(server, authority)
    names = [service.full_name for service in SERVICES]
    health_service = health.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(health_service, server)
    reflection.enable_server_reflection(
        [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    try:
        port = server.add_insecure_port(str(listen))
    except RuntimeError:
        raise FailedPrecondition(f"cannot listen on {listen}; is the port taken?") from None
    server.start()
    log.warning("no caller keys: any program on this machine may do anything")
    log.info("serving gRPC on %s", listen._replace(port=port))

    reported = None
    while not stopping.is_set():
        if (ready := bool(authority.readiness())) != reported:
            reported, status = ready, health_pb2.HealthCheckResponse
            for name in ("", *names):
                health_service.set(name, status.SERVING if ready else status.NOT_SERVING)
        stopping.wait(0.25)
    health_service.enter_graceful_shutdown()
    server.stop(_GRACE_SECONDS).wait()
    log.info("stopped")
