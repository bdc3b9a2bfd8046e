"""What happens around every call, whichever door it came through: who may, and what is noted."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from time import perf_counter
from typing import Any

from msgspec.structs import replace

from authz import Authority, AuthzError, Decision, InvalidArgument, Readiness, Reason
from authz.errors import InternalError
from authz.rules.policy import verdict_cache
from authz.rules.tenants.tokens import digest_of, token_id_of
from authz.transport.headers import (
    AUTHORIZATION,
    GATEWAY,
    REQUEST_ID,
    Headers,
    credentials,
    given_request_id,
    request_ids,
)
from authz.values.decision import Denial
from authz.values.fields import is_metered

from .admission import about_to_wait
from .callers import CHANGES, Caller, Callers
from .log import Log, LogLine
from .metrics import Metrics

Fields = dict[str, Any]

_TENANT_HEADERS = frozenset({AUTHORIZATION, GATEWAY, REQUEST_ID})

log = logging.getLogger("authz")


class Dispatcher:
    def __init__(
        self,
        authority: Authority,
        callers: Callers,
        call_log: Log,
        metrics: Metrics,
        *,
        log_allows: bool,
        store_is_remote: bool,
    ) -> None:
        self.authority, self.callers, self.metrics = authority, callers, metrics
        self._call_log, self._log_allows = call_log, log_allows
        self._store_is_remote = store_is_remote
        self.request_ids = request_ids()

    def readiness(self) -> Readiness:
        readiness = self.authority.readiness()
        if self.callers.file and self.callers.file.error:
            return replace(readiness, refused_files=(*readiness.refused_files, "keys"))
        return readiness

    def may_wait(self, checks: Sequence[Fields]) -> bool:
        """Only Checks with no token, and nothing to scan, are answered from memory at once."""
        for check in checks:
            if not check.keys() <= verdict_cache.FIELDS:
                return True
        return self._store_is_remote or not checks

    def perform(self, operation: str, fields: Fields, caller: Caller, headers: Headers) -> Any:
        """Call the Authority for a caller whom the callers has admitted to `operation`."""
        began, checks = perf_counter(), _checks_in(operation, fields)
        if not _TENANT_HEADERS.isdisjoint(headers):
            _add_headers(checks, headers)
        if operation in CHANGES:
            fields["caller"] = caller.name
        if self.may_wait(checks):
            about_to_wait()

        result = getattr(self.authority, operation)(**fields)

        decisions = [result] if operation == "check" else result if checks else ()
        for place, decision in enumerate(decisions):
            if self._log_allows or not decision.allowed:
                self._note_decision(decision, checks[place], caller)
        if operation in CHANGES:
            self._note_change(operation, fields, result, headers)
        self.metrics.count_call(operation, perf_counter() - began, decisions)
        return result

    def deny(self, denial: Denial, request_id: str, check: Fields, caller: Caller) -> Decision:
        """For a request that a door cannot make into a Check."""
        decision = denial.as_decision(request_id)
        self._note_decision(decision, check, caller)
        self.metrics.count_call("", 0, [decision])
        return decision

    def _note_decision(self, decision: Decision, check: Fields, caller: Caller) -> None:
        # An unknown token may be a mistyped password, of which even a hash says too much.
        token = check.get("token") if decision.reason is not Reason.TOKEN_UNKNOWN else None
        self._call_log.write(
            LogLine(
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
        self._call_log.write(
            LogLine(
                datetime.now(UTC),
                "failed",
                request_id,
                reason=error.code,
                message=str(error),
                operation=operation,
            )
        )
        return error

    def _note_change(
        self, operation: str, fields: Fields, result: object, headers: Headers
    ) -> None:
        self._call_log.write(
            LogLine(
                datetime.now(UTC),
                "changed",
                given_request_id(headers) or next(self.request_ids),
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


def _checks_in(operation: str, fields: Fields) -> Sequence[Fields]:
    if operation == "check":
        return (fields,)
    checks: Sequence[Fields] = fields.get("checks", ()) if operation == "batch_check" else ()
    return checks


def _add_headers(checks: Sequence[Fields], headers: Headers) -> None:
    """A bridge may forward a tenant's headers. One that disagrees with its field is malformed."""
    request_id, forwarded = given_request_id(headers), credentials(headers)
    for check in checks:
        if request_id and not check.get("request_id"):
            check["request_id"] = request_id
        capability = check.get("capability")
        # For other capabilities, Authorization may well be meant for a proxy in between.
        if forwarded and isinstance(capability, str) and is_metered(capability):
            for field, value in forwarded.items():
                if check.setdefault(field, value) != value:
                    raise InvalidArgument.at(field, "differs from the one in the headers")
