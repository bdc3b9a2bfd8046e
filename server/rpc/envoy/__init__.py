"""Envoy's services: `ext_authz` decides a request, and the access log settles it."""

from types import SimpleNamespace

import grpc
from envoy.service.accesslog.v3 import als_pb2, als_pb2_grpc
from envoy.service.auth.v3 import external_auth_pb2, external_auth_pb2_grpc

from ...desk import Desk
from ..streams import Streams
from .access_log import access_log_handler
from .authorization import Authorization


def add_envoy_services(server: grpc.Server, desk: Desk, streams: Streams) -> list[str]:
    external_auth_pb2_grpc.add_AuthorizationServicer_to_server(Authorization(desk), server)
    als_pb2_grpc.add_AccessLogServiceServicer_to_server(
        SimpleNamespace(StreamAccessLogs=access_log_handler(desk, streams)), server
    )
    return [
        service.full_name
        for module in (external_auth_pb2, als_pb2)
        for service in module.DESCRIPTOR.services_by_name.values()
    ]
