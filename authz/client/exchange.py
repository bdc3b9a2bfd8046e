"""One RPC from its arguments to its result, retries included. It does no I/O; the clients do."""

import random
import re
import secrets
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2

from authz.errors import ERRORS, AuthzError, InvalidArgument, Problem, Unavailable
from authz.rules.brokers.manifest import manifest_text
from authz.transport.headers import request_ids
from authz.transport.protobuf import Rpc, fields_of, filled

_MOST_TRIES = 6
_FIRST_PAUSE_SECONDS = 0.025
# A repeat would make a second token, or find no broker.
_SENT_ONCE = ("issue_token", "unregister")
# What an outage, an overload or a broken connection can look like. A budget is never among them.
_PASSING = {"UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED", "RESOURCE_EXHAUSTED"}
_PATH_STEP = re.compile(r'\[(\d+)\]|"((?:\\.|[^"])*)"|([^.\[]+)')

_request_ids = request_ids()


class Exchange:
    def __init__(self, rpc: Rpc, request: object, result_type: Any, timeout: float) -> None:
        self.rpc, self._result_type = rpc, result_type
        self.payload = filled(rpc.request_type(), _to_send(rpc, request)).SerializeToString()
        self._deadline = time.monotonic() + timeout
        self.error: AuthzError = Unavailable("the deadline passed before the call was sent")

    def tries(self) -> Iterator[tuple[float, float]]:
        """For each try, how long to pause before it and how long to give it."""
        most = 1 if self.rpc.operation in _SENT_ONCE else _MOST_TRIES
        for number in range(most):
            pause = number and _FIRST_PAUSE_SECONDS * 2 ** (number - 1) * random.uniform(1, 2)
            left = self._deadline - time.monotonic() - pause
            if left <= 0:
                return
            yield pause, left if number == most - 1 else left / 2

    def failed(self, failure: Any) -> None:
        """Take note of a grpc.RpcError, and raise it as ours unless another try may help."""
        code, message = failure.code().name, failure.details() or ""
        if code in _PASSING:
            self.error = Unavailable(
                message if _status_of(failure).code else f"no answer: {message}"
            )
        elif code == InvalidArgument.code:
            raise InvalidArgument(_problems(failure) or [Problem((), message)]) from None
        else:
            raise ERRORS.get(code, AuthzError)(message) from None

    def result(self, reply: bytes) -> Any:
        try:
            fields = fields_of(self.rpc.response_type.FromString(reply), with_defaults=True)
            return msgspec.convert(self.rpc.result_in(fields), self._result_type)
        except (DecodeError, msgspec.ValidationError):  # An empty reply is not a yes.
            raise AuthzError(
                f"the reply is not a whole {self.rpc.response_type.__name__}"
            ) from None


def _to_send(rpc: Rpc, request: Any) -> dict[str, Any]:
    if rpc.operation == "register":
        manifest_text(request.manifest)  # Protobuf would fail on a bad one, without saying why.
    if rpc.operation == "consent" and request.approved and not request.capability_hash:
        complaint = "is required to approve: pass that of the Broker which the user was shown"
        raise InvalidArgument.at("capability_hash", complaint)
    fields: dict[str, Any] = msgspec.to_builtins(request, builtin_types=(datetime,))
    if "caller" in fields:
        raise InvalidArgument.at("caller", "is set by the server, from the key")
    for check in [fields] if rpc.operation == "check" else fields.get("checks", ()):
        check.setdefault("request_id", next(_request_ids))
        if "token" in check and not check.get("dry_run"):
            check.setdefault("idempotency_key", secrets.token_hex(16))
    return fields


def _status_of(failure: Any) -> Any:
    """The rich status, which is empty unless the authority itself answered."""
    found = (v for key, v in failure.trailing_metadata() or () if key == "grpc-status-details-bin")
    return status_pb2.Status.FromString(next(found, b""))


def _problems(failure: Any) -> list[Problem]:
    details = error_details_pb2.BadRequest()
    if not any(each.Unpack(details) for each in _status_of(failure).details):
        return []
    return [Problem(_path_of(each.field), each.description) for each in details.field_violations]


def _path_of(field: str) -> tuple[str | int, ...]:
    steps = _PATH_STEP.findall(field)
    return tuple(int(index) if index else quoted or plain for index, quoted, plain in steps)
