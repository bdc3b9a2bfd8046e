"""AuthzService and AdminService. Each RPC calls the Authority's method of the same name."""

import logging
from typing import Any, NoReturn

import grpc
from google.protobuf import any_pb2
from google.protobuf.message import DecodeError
from google.rpc import code_pb2, error_details_pb2, status_pb2
from grpc_status import rpc_status

from authz import Authority, AuthzError, InvalidArgument
from authz.brokers.manifest import MAX_MANIFEST_DEPTH
from authz.errors import InternalError, Problem
from authz.wire import REQUEST_ID_HEADER, RPCS, SERVICES, Rpc, fields_of, filled

from .headers import add_tenant_headers, header_map

log = logging.getLogger("authz")

# A status travels in metadata, of which clients accept 8 KB.
_MOST_VIOLATIONS = 5
_LONGEST_TEXT_BYTES = 400


def add_services(server: grpc.Server, authority: Authority) -> None:
    for service in SERVICES:
        handlers = {
            rpc.name: _handler(rpc, authority)
            for rpc in RPCS.values()
            if rpc.service == service.full_name
        }
        server.add_registered_method_handlers(service.full_name, handlers)


def _handler(rpc: Rpc, authority: Authority) -> "grpc.RpcMethodHandler[bytes, bytes]":
    operation = getattr(authority, rpc.operation)

    def handle(payload: bytes, context: grpc.ServicerContext) -> bytes:
        try:
            headers = header_map(context.invocation_metadata())
            if request_id := headers.get(REQUEST_ID_HEADER):
                context.set_trailing_metadata(((REQUEST_ID_HEADER, request_id),))
            fields = _parse(rpc, payload)
            for check in [fields] if rpc.operation == "check" else fields.get("checks", ()):
                add_tenant_headers(check, headers)
            response = filled(rpc.response_type(), rpc.response_fields(operation(**fields)))
            return response.SerializeToString()
        except AuthzError as error:
            abort(context, error)
        except Exception:
            log.exception("%s failed", rpc.name)
            abort(context, InternalError())

    return grpc.unary_unary_rpc_method_handler(handle)


def _parse(rpc: Rpc, payload: bytes) -> dict[str, Any]:
    # Parsed here because grpcio would report a failure as INTERNAL, with no cause.
    try:
        return fields_of(rpc.request_type.FromString(payload))
    except DecodeError:
        complaint = f"the request is not a valid {rpc.request_type.__name__}"
        if rpc.operation == "register":
            complaint += f", or its manifest is nested deeper than {MAX_MANIFEST_DEPTH}"
        raise InvalidArgument([Problem((), complaint)]) from None


def abort(context: grpc.ServicerContext, error: AuthzError) -> NoReturn:
    """The one place where an error becomes a gRPC status."""
    status = status_pb2.Status(
        code=code_pb2.Code.Value(error.code), message=_shortened(str(error), times=2)
    )
    if isinstance(error, InvalidArgument):
        bad_request, detail = error_details_pb2.BadRequest(), any_pb2.Any()
        for problem in error.problems[:_MOST_VIOLATIONS]:
            bad_request.field_violations.add(
                field=_shortened(problem.field), description=_shortened(problem.complaint)
            )
        detail.Pack(bad_request)
        status.details.append(detail)
    context.abort_with_status(rpc_status.to_status(status))


def _shortened(text: str, times: int = 1) -> str:
    return text.encode(errors="replace")[: _LONGEST_TEXT_BYTES * times].decode(errors="ignore")
