"""The one place where an error becomes a gRPC status."""

from typing import NoReturn

import grpc
from google.protobuf import any_pb2
from google.rpc import code_pb2, error_details_pb2, status_pb2
from grpc_status import rpc_status

from authz import AuthzError, InvalidArgument
from authz.errors import Overloaded

from .calls import Metadata, Reply

# A status travels in metadata, of which clients accept 8 KB.
_MOST_VIOLATIONS = 5
_LONGEST_TEXT_BYTES = 400


def failure(error: AuthzError, trailers: Metadata = ()) -> Reply:
    reply = _OVERLOADED if isinstance(error, Overloaded) else _reply_for(error)
    return reply._replace(trailers=(*trailers, *reply.trailers)) if trailers else reply


def abort(context: grpc.ServicerContext, error: AuthzError) -> NoReturn:
    reply = failure(error)
    context.set_trailing_metadata(reply.trailers)
    context.abort(reply.code, reply.details)


def _reply_for(error: AuthzError) -> Reply:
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
    rich = rpc_status.to_status(status)
    return Reply(None, tuple(rich.trailing_metadata), rich.code, rich.details)


def _shortened(text: str, times: int = 1) -> str:
    return text.encode(errors="replace")[: _LONGEST_TEXT_BYTES * times].decode(errors="ignore")


_OVERLOADED = _reply_for(Overloaded())  # built once, because shedding must be cheap
