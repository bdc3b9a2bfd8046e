"""Passes each parsed request to the authority, then logs and counts the result."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from time import perf_counter
from typing import Any

from msgspec.structs import replace

from authz import AuthzError, CheckRequest, Decision, InvalidArgument, Readiness
from authz.authority.core import Core
from authz.errors import InternalError
from authz.rules.policy.verdict_cache import cache_key
from authz.rules.requests import BatchCheckRequest, ChangeRequest
from authz.transport.headers import (
    AUTHORIZATION,
    GATEWAY,
    REQUEST_ID,
    Headers,
    credentials,
    given_request_id,
    request_ids,
)
from authz.transport.protobuf import RPCS_BY_RECORD
from authz.values.decision import Denial
from authz.values.fields import Credential, is_metered
from authz.values.records import Request, Result
from authz.values.validation import read

from .admission import about_to_wait
from .callers import Caller, Callers
from .log import Log, LogLine, change_line, decision_line
from .metrics import Metrics

_TENANT_HEADERS = frozenset({AUTHORIZATION, GATEWAY, REQUEST_ID})

log = logging.getLogger("authz")


class Dispatcher:
    """Every call on either port goes through here, once `callers` has admitted its caller."""

    def __init__(
        self,
        core: Core,
        callers: Callers,
        call_log: Log,
        metrics: Metrics,
        *,
        log_allows: bool,
        store_is_remote: bool,
    ) -> None:
        self.core, self.callers, self.metrics = core, callers, metrics
        self._log, self._log_allows = call_log, log_allows
        self._store_is_remote = store_is_remote
        self.request_ids = request_ids()

    def readiness(self) -> Readiness:
        readiness = self.core.readiness()
        if self.callers.file and self.callers.file.error:
            return replace(readiness, refused_files=(*readiness.refused_files, "keys"))
        return readiness

    def may_wait(self, checks: Sequence[CheckRequest]) -> bool:
        """Only Checks with no token, and nothing to scan, are answered from memory at once."""
        return self._store_is_remote or not all(map(cache_key, checks))

    def perform(self, request: Request[Result], caller: Caller, headers: Headers) -> Result:
        result: Result = _HANDLERS.get(type(request), Dispatcher._other)(
            self, request, caller, headers
        )
        return result

    def check(self, request: CheckRequest, caller: Caller, headers: Headers) -> Decision:
        began = perf_counter()
        if not _TENANT_HEADERS.isdisjoint(headers):
            request = _with_tenant_headers(request, headers)
        if self.may_wait((request,)):
            about_to_wait()
        decision = self.core.check(request)
        if self._log_allows or not decision.allowed:
            self._log.write(decision_line(decision, request, caller))
        self.metrics.count_call("check", perf_counter() - began, (decision,))
        return decision

    def batch_check(
        self, request: BatchCheckRequest, caller: Caller, headers: Headers
    ) -> list[Decision]:
        began = perf_counter()
        if not _TENANT_HEADERS.isdisjoint(headers):
            checks = tuple(_with_tenant_headers(check, headers) for check in request.checks)
            request = BatchCheckRequest(checks=checks)
        if self.may_wait(request.checks):
            about_to_wait()
        decisions = self.core.batch_check(request)
        for check, decision in zip(request.checks, decisions, strict=True):
            if self._log_allows or not decision.allowed:
                self._log.write(decision_line(decision, check, caller))
        self.metrics.count_call("batch_check", perf_counter() - began, decisions)
        return decisions

    def deny(
        self, denial: Denial, request_id: str, check: CheckRequest | None, caller: Caller
    ) -> Decision:
        """Logs and counts the denial of a proxy's request that never reached the stages."""
        decision = denial.as_decision(request_id)
        self._log.write(decision_line(decision, check, caller))
        self.metrics.count_call("", 0, [decision])
        return decision

    def note_failure(self, error: Exception, operation: str, request_id: str | None) -> AuthzError:
        """Logs and counts an error, and returns the error that the caller may be shown."""
        if not isinstance(error, AuthzError):
            log.error("%s failed", operation, exc_info=error)
            error = InternalError()
        self.metrics.count_error(error.code)
        self._log.write(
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

    def _other(self, request: Request[Result], caller: Caller, headers: Headers) -> Result:
        began, operation = perf_counter(), RPCS_BY_RECORD[type(request)].operation
        about_to_wait()
        if isinstance(request, ChangeRequest):
            result: Result = self.core.perform(replace(request, caller=caller.name or None))
            request_id = given_request_id(headers) or next(self.request_ids)
            self._log.write(change_line(operation, request, result, request_id, caller))
        else:
            result = self.core.perform(request)
        self.metrics.count_call(operation, perf_counter() - began, ())
        return result


_HANDLERS: dict[type, Any] = {
    CheckRequest: Dispatcher.check,
    BatchCheckRequest: Dispatcher.batch_check,
}


def _with_tenant_headers(check: CheckRequest, headers: Headers) -> CheckRequest:
    """Fills in a Check from the tenant's headers, which a bridge may forward."""
    filled = {"request_id": check.request_id or given_request_id(headers)}
    # For other capabilities, Authorization may well be meant for a proxy in between.
    if is_metered(check.capability):
        for field, value in credentials(headers).items():
            if getattr(check, field) not in (None, value):
                raise InvalidArgument.at(field, "differs from the one in the headers")
            filled[field] = read(Credential, value, at=field)
    return replace(check, **filled)
