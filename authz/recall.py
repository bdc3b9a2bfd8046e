"""Verdicts that need not be worked out twice.

A Check with no token, content or target is a function of the view alone: no clock or counter enters
into it. So each version of the view remembers its answers, and the next begins with none.
"""

from typing import Any

from authz.decision import Decision, Reason

FIELDS = frozenset({"capability", "broker_id", "role", "cluster", "request_id", "dry_run"})
_MOST_VERDICTS = 16_384

Key = tuple[object, ...]


def key_of(check: Any) -> Key | None:
    """None if the answer may rest on anything else. The check need not have been validated."""
    if type(check) is dict and check.keys() <= FIELDS and type(check.get("dry_run", True)) is bool:
        get = check.get
        return get("capability"), get("broker_id"), get("role"), get("cluster")
    return None


class Verdicts(dict[Key | None, tuple[bool, Reason, str]]):
    """Only what was valid is kept, so whatever is found here is valid."""

    def keep(self, key: Key, decision: Decision) -> None:
        if len(self) >= _MOST_VERDICTS:
            self.clear()
        self[key] = decision.allowed, decision.reason, decision.message
