"""Answers a plugin's Checks and calls. Everything that the plugin sends is untrusted."""

import re
from contextlib import suppress
from threading import Event
from typing import Any, Literal

import msgspec

from authz.api.operations import Operations
from authz.errors import AuthzError, InvalidArgument, quoted
from authz.sandbox.functions import Functions, HostFailed
from authz.sandbox.inside.authz_host.lanes import MOST_ERROR_LETTERS, Lane, TooLarge, encoded
from authz.sandbox.pace import Pace
from authz.values.decision import Decision, Denied
from authz.values.fields import is_metered

_BYTES_A_CALL = 16 * 1024  # A larger message counts as several calls.
_MOST_KINDS_BYTES = 16 * 1024
_ABSENT = msgspec.Raw()
# The other fields would give away the ids of tokens and reservations.
_SHOWN = "allowed", "reason", "message", "retry_after_seconds"

_decode_message = msgspec.json.Decoder(tuple[Literal["check", "call"], str, msgspec.Raw]).decode
_decode_arguments = msgspec.json.Decoder(dict[str, Any]).decode


class _Target(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    url: str | None = None
    origin: str | None = None
    request_bytes: int | None = None


class _Question(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Decoding stops at the first value of a wrong type, so no message builds a large object.

    No field says who is asking. An idempotency key is absent too: it would replay an allow.
    """

    action: str | None = None
    units: int | None = None
    cost_usd: float | None = None
    dry_run: bool | None = None
    content: str | None = None
    target: _Target | None = None
    provider: str | None = None
    path: str | None = None
    model: str | None = None
    units_by_kind: msgspec.Raw = _ABSENT  # decoded only if it is small


class Answering:
    def __init__(
        self,
        authority: Operations,
        functions: Functions,
        identity: dict[str, Any],
        tenant: dict[str, Any],
    ) -> None:
        self._authority, self._functions = authority, functions
        self._identity, self._tenant = _given(identity) | {"enforce": True}, _given(tenant)

    def serve(self, lane: Lane, pace: Pace, ended: Event) -> str | None:
        """Answers one line at a time until the plugin ends, or returns why it must be stopped."""
        try:
            with suppress(OSError):
                while True:
                    line = lane.receive()
                    pace.take(1 + len(line) // _BYTES_A_CALL, ended)
                    if ended.is_set():  # What a stopped plugin had queued must not run.
                        break
                    lane.send(self.answer(line))
        except TooLarge as error:
            return f"it broke a rule: {error}"
        return None

    def answer(self, line: bytes) -> bytes:
        try:
            verb, capability, fields = _parsed(line)
            check = {"capability": capability, **self._identity}
            if is_metered(capability):
                check |= self._tenant
                check |= (
                    {"untrusted_estimate": True} if verb == "check" else {"content": line.decode()}
                )
            if verb == "call":
                return self._functions.run(check, fields)
            decision = self._decide(fields | check)
        except Denied as denied:
            decision = denied.decision
        except HostFailed as error:
            return encoded("failed", str(error))
        except InvalidArgument as error:
            return encoded("invalid", str(error)[:MOST_ERROR_LETTERS])
        except AuthzError:  # Its text may name the authority's address or store.
            return encoded("unavailable", "the host got no answer from its authority")
        return encoded("decision", {name: getattr(decision, name) for name in _SHOWN})

    def _decide(self, check: dict[str, Any]) -> Decision:
        if "action" in check:
            # A role is matched against `action` in place of `capability`, so a plugin could pair a
            # harmless action with any capability. Its role must therefore allow both.
            without_action: dict[str, Any] = check | {"dry_run": True}
            del without_action["action"]
            if not (decision := self._authority.check(**without_action)):
                return decision
        return self._authority.check(**check)


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _parsed(line: bytes) -> tuple[str, str, dict[str, Any]]:
    try:
        verb, capability, rest = _decode_message(line)
        if verb == "call":
            return verb, capability, _decode_arguments(rest)
        question = msgspec.json.decode(rest, type=_Question)
        kinds, question.units_by_kind = question.units_by_kind, _ABSENT
        fields = dict(msgspec.to_builtins(question))
        if len(kinds) > _MOST_KINDS_BYTES:
            raise ValueError(f"units_by_kind is longer than {_MOST_KINDS_BYTES:,} bytes")
        if len(kinds):
            fields["units_by_kind"] = msgspec.json.decode(kinds)
        return verb, capability, fields
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        complaint = f"is malformed: {error}"
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", str(error), re.DOTALL):
            allowed = ", ".join(_Question.__struct_fields__)
            complaint = f"may not set {quoted(unknown[1])}; a plugin may set {allowed}"
        raise InvalidArgument.at("question", complaint) from None
