"""Caches the verdicts that depend on nothing but the policy."""

from typing import Any

from authz.values.decision import Decision, Reason

FIELDS = frozenset({"capability", "broker_id", "role", "cluster", "request_id", "dry_run"})
_MOST_VERDICTS = 16_384

Key = tuple[object, ...]


def key_of(check: Any) -> Key | None:
    """None if the answer may rest on anything else. The check need not have been validated."""
    if type(check) is dict and check.keys() <= FIELDS and type(check.get("dry_run", True)) is bool:
        get = check.get
        return get("capability"), get("broker_id"), get("role"), get("cluster")
    return None


class VerdictCache(dict[Key | None, tuple[bool, Reason, str]]):
    """Only what was valid is kept, so whatever is found here is valid."""

    def keep(self, key: Key, decision: Decision) -> None:
        if len(self) >= _MOST_VERDICTS:
            self.clear()
        self[key] = decision.allowed, decision.reason, decision.message
