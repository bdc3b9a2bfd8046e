"""A grpcio server that parses a CheckRequest and allows it. Arguments: port, thread count."""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

from authz.v1.check_pb2 import CheckRequest, CheckResponse

_ALLOWED = CheckResponse(allowed=True)


def serve(port: int, threads: int) -> None:
    handler = grpc.unary_unary_rpc_method_handler(
        lambda request, context: _ALLOWED, CheckRequest.FromString, CheckResponse.SerializeToString
    )
    server = grpc.server(ThreadPoolExecutor(threads))
    server.add_registered_method_handlers("authz.v1.AuthzService", {"Check": handler})
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
