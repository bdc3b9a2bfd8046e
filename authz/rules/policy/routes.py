"""A route: which requests it serves, and how they are guarded. Every door reads this one record.

A proxy sends each setting as text. `authz.toml` and Python may use their own types.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar

from msgspec.structs import replace

from authz.errors import InvalidArgument
from authz.rules.policy import route_patterns as patterns
from authz.rules.policy.route_patterns import ANY
from authz.values.decision import CheckRequest
from authz.values.fields import (
    CapabilityName,
    Count,
    Dollars,
    LeaseSeconds,
    Name,
    name,
    one_of,
    require_metered,
)
from authz.values.records import Record
from authz.values.units import UnitsByKind, total_units
from authz.values.validation import at_most, read, read_each

IN_JSON = "json:"
RESPONSE_BYTES = "response_bytes"

_SECRET_HEADERS = ("authorization", "x-api-key", "x-authz-key", "cookie", "proxy-authorization")
_MOST_PATTERNS = 20
_MODEL_APIS = ("openai", "anthropic")
_NOT_FOR_MODELS = ("estimated_units", "units", "units_by_kind", "cost_usd", "settle")
_MOST_ROUTES = 10_000
# The keys that choose a route from a list. A proxy that sends settings has chosen already.
_LISTING_KEYS = ("host", "method", "path", "encoded_slashes", "unguarded")
# The settings that become fields of the Check as they are.
_CHECKED = (
    *("capability", "provider", "model", "units_by_kind", "cost_usd", "lease_seconds"),
    *("broker_id", "role", "as_broker", "action", "cluster"),
)


def route_list(value: object) -> None:
    if isinstance(value, dict):
        raise ValueError("must be a list; write [[routes]], with two brackets, above each route")
    at_most(_MOST_ROUTES)(value)


def _header(value: object) -> str:
    """A user's name is stored, and a target is passed on, so neither may be a credential."""
    if (header := name(value).lower()) in _SECRET_HEADERS:
        raise ValueError("must not be a header that holds a secret")
    return header


def _target(value: object) -> str:
    if not (text := name(value)).startswith(IN_JSON):
        return _header(text)
    if not all(text.removeprefix(IN_JSON).split(".")):
        raise ValueError('must name a field, such as "json:url" or "json:page.url"')
    return text


def _as_text_or(kind: object) -> Callable[[object], Any]:
    """The rule for a number or a flag, which may also be given as text."""

    def rule(value: object) -> Any:
        if isinstance(value, str):
            try:
                value = value == "true" if value in ("true", "false") else float(name(value))
            except ValueError:
                raise ValueError(
                    "must be true or false" if kind is bool else "must be a number"
                ) from None
        return read(kind, value)

    return rule


def _estimated_units(value: object) -> dict[str, object]:
    """Reads 4900, "4900", a table of kinds or "input:900,output:4000" as a field of a Check."""
    count = _as_text_or(Count)
    if isinstance(value, dict):
        return {"units_by_kind": read(UnitsByKind, value)}
    if not (isinstance(value, str) and ":" in value):
        return {"units": count(value)}
    pairs = [part.rpartition(":") for part in name(value).split(",")]
    by_kind = {kind.strip(): count(amount.strip()) for kind, _, amount in pairs}
    if len(by_kind) < len(pairs) or "" in by_kind:
        raise ValueError("must name each kind once, as in input:900,output:4000")
    return {"units_by_kind": read(UnitsByKind, by_kind)}


def _units(value: object) -> int | str:
    is_source = isinstance(value, str) and not value.isdecimal()
    units: int | str = name(value).lower() if is_source else _as_text_or(Count)(value)
    return units


def _one_or_more(rule: Callable[[object], str]) -> Callable[[object], tuple[str, ...]]:
    def read_patterns(value: object) -> tuple[str, ...]:
        if not isinstance(value, list | tuple):
            return (rule(value),)
        if not value:
            raise ValueError("must not be empty; leave it out to match anything")
        at_most(_MOST_PATTERNS)(value)
        return tuple(read_each(enumerate(value), lambda _, item: rule(item)))

    return read_patterns


class Route(Record, kw_only=True, dict=True):
    """A route comes from an operator, never from a client. None leaves a setting to the door."""

    key_hints: ClassVar[Mapping[str, str]] = {
        "public": "write unguarded = true",
        **dict.fromkeys(
            (
                "max_request_bytes",
                "max_response_bytes",
                "origins",
                "require_url",
                "tools",
                "tool_scopes",
            ),
            "put it under [services.NAME], and list the route's capability in its capabilities",
        ),
        **dict.fromkeys(
            ("default_plan", "strict_names", "recent_denials", "free_messages_minute"),
            "put it at the top of the file, above every table",
        ),
    }

    host: Annotated[Sequence[str], _one_or_more(patterns.host_pattern)] = (ANY,)
    method: Annotated[Sequence[str], _one_or_more(patterns.method_pattern)] = (ANY,)
    path: Annotated[Sequence[str], _one_or_more(patterns.path_pattern)] = ("/*",)
    encoded_slashes: bool = False
    unguarded: bool = False

    capability: CapabilityName = ""  # Only an unguarded route may lack one.
    protocol: Annotated[str, one_of("http", "mcp", *_MODEL_APIS)] = "http"
    provider: Name | None = None
    broker_id: Name | None = None
    role: Name | None = None
    as_broker: Annotated[bool, _as_text_or(bool)] | None = None
    action: CapabilityName | None = None
    cluster: Name | None = None
    gateway_header: Annotated[str, one_of("required", "optional")] = "required"
    user_header: Annotated[str, _header] | None = None
    # The URL to check: "request", "none", "json:FIELD", or the name of a header.
    target: Annotated[str, _target] | None = None
    body: Annotated[str, one_of("scan", "ignore")] | None = None
    preflight: Annotated[str, one_of("allow", "check")] = "check"
    model: Name | None = None
    estimated_units: Annotated[dict[str, object], _estimated_units] | None = None
    # What a call uses: a number, "response_bytes", or the name of a response header.
    units: Annotated[int | str, _units] | None = None
    units_by_kind: UnitsByKind = None
    cost_usd: Annotated[float, _as_text_or(Dollars)] | None = None
    lease_seconds: Annotated[float, _as_text_or(LeaseSeconds)] | None = None
    # Who reports the call. "access_log" stands for the door itself.
    settle: Annotated[str, one_of("access_log", "application", "never")] | None = None

    def __post_init__(self) -> None:
        if not (self.capability or self.unguarded):
            raise InvalidArgument.at("capability", "is required, unless unguarded = true")
        if self.capability == "PUBLIC":
            fix = "write unguarded = true, or in Python authz.client.PUBLIC without quotes"
            raise InvalidArgument.at("capability", f'cannot be "PUBLIC"; {fix}')
        if self.capability and (self.protocol != "http" or self.gateway_header == "optional"):
            require_metered(
                self.capability, "gateway_header" if self.protocol == "http" else "protocol"
            )
        if self.body == "ignore" and (self.protocol != "http" or self.target_field):
            raise InvalidArgument.at("body", "must be scan, because this route has to read it")
        for key in _NOT_FOR_MODELS if self.is_for_models else ():
            if getattr(self, key) is not None:
                raise InvalidArgument.at(
                    key, "cannot be set, because the provider's usage is billed"
                )
        if self.estimated_units and (self.units_by_kind or isinstance(self.units, int)):
            raise InvalidArgument.at("estimated_units", "cannot be given with a fixed amount")
        if isinstance(self.units, int):
            total_units(self.units, self.units_by_kind)

    @classmethod
    def of_proxy(cls, settings: Mapping[str, str]) -> "Route":
        for key in filter(settings.__contains__, _LISTING_KEYS):
            raise InvalidArgument.at(key, "belongs in [[routes]], not in a proxy's settings")
        return read(cls, dict(settings))

    @cached_property
    def settings(self) -> "Route":
        """How the route guards a request, apart from which requests it serves."""
        return replace(self, host=(), method=(), path=())

    @cached_property
    def check_fields(self) -> Mapping[str, Any]:
        """The fields of a Check that the route sets."""
        fields = {key: value for key in _CHECKED if (value := getattr(self, key)) is not None}
        fields |= {"units": self.units} if isinstance(self.units, int) else {}
        fields |= {"gateway_optional": True} if self.gateway_header == "optional" else {}
        return fields | (self.estimated_units or {})

    @property
    def names_broker(self) -> bool:
        return bool(self.broker_id) or all("{broker_id}" in pattern for pattern in self.path)

    def require_complete(self) -> None:
        """Raises unless the route and its path give a valid Check, as they must behind a proxy."""
        if self.capability:
            read(
                CheckRequest,
                ({"broker_id": "any"} if self.names_broker else {}) | {**self.check_fields},
            )

    @property
    def is_for_models(self) -> bool:
        return self.protocol in _MODEL_APIS

    @property
    def target_header(self) -> str | None:
        is_header = self.target not in (None, "request", "none") and not self.target_field
        return self.target if is_header else None

    @property
    def target_field(self) -> Sequence[str]:
        """The keys that lead to the URL in a JSON body, if that is where it is."""
        target = self.target or ""
        return target.removeprefix(IN_JSON).split(".") if target.startswith(IN_JSON) else ()

    @property
    def units_source(self) -> str:
        return self.units if isinstance(self.units, str) else ""

    @property
    def unguarded_scope(self) -> str:
        """What the route leaves unguarded. A public path, such as a health check, gives ""."""
        if not self.unguarded:
            return ""
        return self.capability or (ANY if any(map(patterns.matches_all, self.path)) else "")
