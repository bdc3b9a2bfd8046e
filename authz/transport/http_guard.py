"""Guarding an HTTP request: which of its parts go into the Check.

The middleware, Envoy's service and forward-auth share this, so tenants see the same behaviour.
"""

from collections.abc import Mapping

from authz.errors import InvalidArgument
from authz.transport.headers import Headers


def null_identities(check: Mapping[str, object]) -> list[str]:
    """Names the fields that are given as null, where null skips a stage.

    Such a null is more often a missing header, session or variable than a choice.
    """
    return [name for name in ("broker_id", "role", "token") if check.get(name, "") is None]


def refuse_null_identities(check: Mapping[str, object]) -> None:
    for name in null_identities(check):
        raise InvalidArgument.at(name, "must not be null, since that would skip its stage")


def target_of(headers: Headers, size: int, url: str = "") -> dict[str, object]:
    return {"url": url, "origin": headers.get("origin"), "request_bytes": size}
