"""The headers that a tenant sends, which a bridge may forward instead of copying into fields."""

from collections.abc import Mapping
from typing import Any

from authz.errors import InvalidArgument
from authz.fields import is_metered
from authz.wire import GATEWAY_HEADER, REQUEST_ID_HEADER


def bearer_token(headers: Mapping[str, str]) -> str | None:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def add_tenant_headers(check: dict[str, Any], headers: Mapping[str, str]) -> None:
    """Fill a Check's fields from the headers. One that disagrees with its field is malformed."""
    if REQUEST_ID_HEADER in headers and not check.get("request_id"):
        check["request_id"] = headers[REQUEST_ID_HEADER]
    capability = check.get("capability")
    # For other capabilities, Authorization may well be meant for a proxy in between.
    if isinstance(capability, str) and is_metered(capability):
        for field, header, value in (
            ("token", "authorization", bearer_token(headers)),
            ("gateway", GATEWAY_HEADER, headers.get(GATEWAY_HEADER)),
        ):
            if value is not None and check.setdefault(field, value) != value:
                raise InvalidArgument.at(field, f"differs from the {header} header")


def header_map(pairs: Any) -> dict[str, str]:
    """Repeats are joined, as HTTP has it, so that a doubled token or key matches nothing."""
    headers: dict[str, str] = {}
    for name, value in pairs:
        if isinstance(value, str):
            headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers
