"""AuthzService and AdminService. One handler serves every RPC, so a new one needs nothing here."""

from typing import Any

import grpc
from google.protobuf.message import DecodeError

from authz import InvalidArgument
from authz.errors import Problem
from authz.rules.brokers.manifest import MAX_MANIFEST_DEPTH
from authz.transport.headers import REQUEST_ID, given_request_id, header_map
from authz.transport.protobuf import RPCS, SERVICES, Rpc, fields_of
from authz.values.records import Request

from ..dispatch.admission import Pool, refuse_if_shed
from ..dispatch.dispatcher import Dispatcher
from .statuses import abort
from .unary import Messages, request_in, unary_handler


def add_services(server: grpc.Server, dispatcher: Dispatcher, pool: Pool) -> list[str]:
    names = [service.full_name for service in SERVICES]
    for name in names:
        rpcs = (rpc for rpc in RPCS.values() if rpc.service == name)
        server.add_registered_method_handlers(
            name, {r.name: _handler(r, dispatcher, pool) for r in rpcs}
        )
    return names


def _handler(rpc: Rpc, dispatcher: Dispatcher, pool: Pool) -> "grpc.RpcMethodHandler[bytes, bytes]":
    def handle(messages: Messages, context: grpc.ServicerContext) -> bytes:
        headers = header_map(context.invocation_metadata())
        if request_id := given_request_id(headers):
            context.set_trailing_metadata(((REQUEST_ID, request_id),))
        try:
            refuse_if_shed()
            caller = dispatcher.callers.admit(rpc.operation, headers)
            result = dispatcher.perform(_parse(rpc, request_in(messages)), caller, headers)
            return rpc.response(result).SerializeToString()
        except Exception as error:
            abort(context, dispatcher.note_failure(error, rpc.operation, request_id))

    return unary_handler(handle, pool)


def _parse(rpc: Rpc, payload: bytes) -> Request[Any]:
    # If grpcio did the parsing, it would report a failure as INTERNAL, with no cause.
    try:
        return rpc.parse(fields_of(rpc.request_type.FromString(payload)))
    except DecodeError:
        complaint = f"the request is not a valid {rpc.request_type.__name__}"
        if rpc.operation == "register":
            complaint += f", or its manifest is nested deeper than {MAX_MANIFEST_DEPTH}"
        raise InvalidArgument([Problem((), complaint)]) from None
