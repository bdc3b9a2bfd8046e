"""Envoy's services: `ext_authz` decides a request, and the access log settles it."""

from functools import partial
from types import SimpleNamespace

import grpc
from envoy.service.accesslog.v3 import als_pb2, als_pb2_grpc
from envoy.service.auth.v3 import external_auth_pb2

from ...dispatch.admission import Pool
from ...dispatch.dispatcher import Dispatcher
from ..streams import Streams
from ..unary import unary_handler
from .access_log import access_log_handler
from .authorization import authorize


def add_envoy_services(
    server: grpc.Server, dispatcher: Dispatcher, pool: Pool, streams: Streams
) -> list[str]:
    server.add_registered_method_handlers(
        external_auth_pb2.DESCRIPTOR.services_by_name["Authorization"].full_name,
        {"Check": unary_handler(partial(authorize, dispatcher), pool)},
    )
    als_pb2_grpc.add_AccessLogServiceServicer_to_server(
        SimpleNamespace(StreamAccessLogs=access_log_handler(dispatcher, streams)), server
    )
    return [
        service.full_name
        for module in (external_auth_pb2, als_pb2)
        for service in module.DESCRIPTOR.services_by_name.values()
    ]
