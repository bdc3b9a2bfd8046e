"""The wording of an entry in the audit trail, and the days that a search of it covers."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from authz import Change, ChangeKind, InvalidArgument, LimitChange, SettingChange
from authz.rules.budgets.counters import TENANT
from authz.values.changes import HOSTS

from .budget_text import amount_text
from .prompt import listed_hosts, role_changes


def between_days(first: date | None, last: date | None) -> dict[str, Any]:
    """The arguments of `list_changes` for these days in UTC, both included."""
    if first and last and first > last:
        raise InvalidArgument.at("from", f"is after the last day, {last}")
    after_last = last + timedelta(days=1) if last and last < date.max else None
    days = {"start_time": first, "end_time": after_last}
    return {name: datetime.combine(day, time(), UTC) for name, day in days.items() if day}


def change_row(change: Change) -> tuple[object, ...]:
    """Its revision, when it was made, by whom, what kind it is, and what it changed."""
    subject = change.broker_id or " of ".join(filter(None, (change.token_id, change.tenant)))
    subject += f" in {change.cluster}" if change.cluster else ""
    subject += " everywhere" * (change.kind is ChangeKind.CONSENT_REFUSED and not change.cluster)
    subject += f": {', '.join(change.capabilities)}" if change.capabilities else ""
    subject += "".join(f"; role {text}" for text in role_changes(change.changed_roles))
    subject += "".join(f"; {_setting_change(each)}" for each in change.changed_settings)
    subject += "".join(f"; {_limit_change(each)}" for each in change.changed_limits)
    key = change.caller and f"key {change.caller}"
    mirrored = f"leader's revision {change.leader_revision}" if change.leader_revision else ""
    who = [name for name in (change.actor, key, mirrored) if name]
    return change.revision, change.changed_at, who, change.kind, subject.strip()


def _setting_change(change: SettingChange) -> str:
    before, after = (
        listed_hosts(each.split()) if change.name == HOSTS else each
        for each in (change.before, change.after)
    )
    return f"{change.name} {before or 'none'} -> {after or 'none'}"


def _limit_change(change: LimitChange) -> str:
    before, after = (
        "none" if amount is None else amount_text(change.limit, amount)
        for amount in (change.before, change.after)
    )
    whose = "" if change.subject == TENANT else f" for each {change.subject}"
    return f"{change.limit} on {change.capability}{whose} {before} -> {after}"
