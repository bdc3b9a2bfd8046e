"""Everything that an Authority can list, as plain JSON values."""

from datetime import datetime

import msgspec

CLUSTERS = ("default", "eu", "us")
# The store keeps a table of totals for each of these.
GROUPINGS = (("tenant", "capability", "provider", "broker", "day"), ("broker", "day"), ("day",))


def list_everything(authority):
    listed = {
        "tokens": _every(authority.list_tokens),
        "changes": _every(authority.list_changes),
        "limits": _every(authority.limits_status),
        "events": _every(authority.list_usage_events),
        "events of acme": _every(authority.list_usage_events, tenant="acme"),
        "events of one request": _every(authority.list_usage_events, request_id="reported"),
        "readiness": authority.readiness(),
    }
    for group_by in GROUPINGS:
        listed[f"usage by {', '.join(group_by)}"] = _every(
            authority.usage_summary, start_day="2030-01-01", group_by=group_by
        )
    for cluster in CLUSTERS:
        brokers = listed[f"brokers in {cluster}"] = _every(authority.list_brokers, cluster=cluster)
        for name in (broker.broker_id for broker in brokers):
            listed[f"{name} in {cluster}"] = authority.get_broker(broker_id=name, cluster=cluster)
    return _plain(listed)


def _every(list_page, **fields):
    page = list_page(page_size=3, **fields)
    items = list(page)
    while page.next_page_token:
        page = list_page(page_size=3, page_token=page.next_page_token, **fields)
        items += page
    return items


def _plain(value):
    """Unlike `msgspec.to_builtins`, this keeps the fields that are at their defaults."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.isoformat() if isinstance(value, datetime) else value
