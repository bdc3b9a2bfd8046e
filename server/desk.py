"""What happens around every call, whichever door it came through: who may, and what is noted."""

import logging
from collections.abc import Mapping
from datetime import UTC, datetime
from time import perf_counter
from typing import Any

from msgspec.structs import replace

from authz import Authority, AuthzError, Decision, InvalidArgument, Readiness, Reason
from authz.errors import InternalError
from authz.fields import is_metered
from authz.headers import Headers, credentials, given_request_id, request_ids
from authz.tenants.tokens import digest_of, token_id_of

from .callers import CHANGES, Caller, Gate
from .journal import Journal, Line
from .metrics import Metrics

Fields = dict[str, Any]

log = logging.getLogger("authz")


class Desk:
    def __init__(
        self, authority: Authority, gate: Gate, journal: Journal, metrics: Metrics, log_allows: bool
    ) -> None:
        self.authority, self.gate, self.metrics = authority, gate, metrics
        self._journal, self._log_allows = journal, log_allows
        self.request_ids = request_ids()

    def readiness(self) -> Readiness:
        readiness = self.authority.readiness()
        if self.gate.file and self.gate.file.error:
            return replace(readiness, refused_files=(*readiness.refused_files, "keys"))
        return readiness

    def perform(self, operation: str, fields: Fields, caller: Caller, headers: Headers) -> Any:
        """Call the Authority for a caller whom the gate has admitted to `operation`."""
        began, request_id = perf_counter(), given_request_id(headers)
        checks = _checks_in(operation, fields)
        for check in checks:
            _add_headers(check, headers, request_id)
        if operation in CHANGES:
            fields["caller"] = caller.name

        result = getattr(self.authority, operation)(**fields)

        if checks:
            decisions = [result] if operation == "check" else result
            for check, decision in zip(checks, decisions, strict=True):
                self.note_decision(decision, check, caller)
        elif operation in CHANGES:
            self._note_change(operation, fields, result, request_id or next(self.request_ids))
        self.metrics.time(operation, perf_counter() - began)
        return result

    def note_decision(self, decision: Decision, check: Mapping[str, Any], caller: Caller) -> None:
        self.metrics.count_decision(decision.reason)
        if decision.allowed and not self._log_allows:
            return
        # An unknown token may be a mistyped password, of which even a hash says too much.
        token = check.get("token") if decision.reason is not Reason.TOKEN_UNKNOWN else None
        self._journal.write(
            Line(
                datetime.now(UTC),
                "allowed" if decision.allowed else "denied",
                decision.request_id,
                decision.tenant,
                decision.reason,
                decision.message,
                capability=check.get("capability"),
                broker_id=check.get("broker_id"),
                role=check.get("role"),
                cluster=check.get("cluster"),
                token_id=token_id_of(digest_of(token)) if token else None,
                provider=check.get("provider"),
                units=check.get("units"),
                cost_usd=check.get("cost_usd"),
                dry_run=check.get("dry_run"),
                caller=caller.name or None,
            )
        )

    def note_failure(self, error: Exception, operation: str, request_id: str | None) -> AuthzError:
        """Returns what the caller may be told."""
        if not isinstance(error, AuthzError):
            log.error("%s failed", operation, exc_info=error)
            error = InternalError()
        self.metrics.count_error(error.code)
        self._journal.write(
            Line(
                datetime.now(UTC),
                "failed",
                request_id,
                reason=error.code,
                message=str(error),
                operation=operation,
            )
        )
        return error

    def _note_change(self, operation: str, fields: Fields, result: object, request_id: str) -> None:
        self._journal.write(
            Line(
                datetime.now(UTC),
                "changed",
                request_id,
                tenant=getattr(result, "tenant", fields.get("tenant")),
                broker_id=fields.get("broker_id"),
                cluster=fields.get("cluster"),
                token_id=getattr(result, "token_id", None),
                caller=fields["caller"] or None,
                operation=operation,
                actor=fields.get("actor"),
                capabilities=fields.get("capabilities") or fields.get("scopes"),
                approved=fields.get("approved"),
            )
        )


def _checks_in(operation: str, fields: Fields) -> list[Fields]:
    if operation == "check":
        return [fields]
    return fields.get("checks", []) if operation == "batch_check" else []


def _add_headers(check: Fields, headers: Headers, request_id: str | None) -> None:
    """A bridge may forward a tenant's headers. One that disagrees with its field is malformed."""
    if request_id and not check.get("request_id"):
        check["request_id"] = request_id
    capability = check.get("capability")
    # For other capabilities, Authorization may well be meant for a proxy in between.
    if isinstance(capability, str) and is_metered(capability):
        for field, value in credentials(headers).items():
            if check.setdefault(field, value) != value:
                raise InvalidArgument.at(field, "differs from the one in the headers")
