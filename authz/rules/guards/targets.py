"""Checks a proxy's target against the hosts, origins and byte caps of a configured service."""

from contextlib import suppress
from typing import Annotated

from authz.rules.guards.hosts import Address, HostRule, host_rule, origin, parse_url
from authz.values.decision import Denial, Obligations, Reason, Target
from authz.values.fields import CapabilityName, Count, Name
from authz.values.records import Record

PREFIXES = ("mcp:", "http:")
AMBIGUOUS = Denial(
    Reason.HOST_NOT_ALLOWED,
    "clients disagree about the target's host; send a plain http(s) URL, with an ASCII host",
)


class Service(Record):
    capabilities: frozenset[CapabilityName] = frozenset()
    hosts: tuple[Annotated[HostRule, host_rule], ...] | None = None
    origins: frozenset[Annotated[str, origin]] = frozenset()
    max_request_bytes: Count | None = None
    max_response_bytes: Count | None = None
    require_url: bool = True
    tools: frozenset[Name] | None = None  # None allows every tool.
    tool_scopes: bool = False


def judge(
    target: Target, content: str, service: Service | None, capability: str
) -> Denial | Obligations:
    """A denial never quotes any part of the URL, because the URL may hold a secret."""
    if service is None:
        return Denial(
            Reason.SERVICE_UNKNOWN,
            f"no service guards {capability}; add one under [services] in the configuration",
        )

    url = None
    if names_a_url(target):
        if isinstance(address := address_of(target), Denial):
            return address
        if not any(rule.matches(address) for rule in service.hosts or ()):
            return Denial(
                Reason.HOST_NOT_ALLOWED,
                f"the target's host and port are not allowed for {capability}; "
                "add them to the service's hosts",
            )
        url = address.url
    elif service.require_url:
        return target_missing(capability)

    if target.origin is not None and not _is_listed(target.origin, service):
        return origin_not_allowed(capability)

    size, cap = max(target.request_bytes or 0, len(content.encode())), service.max_request_bytes
    if cap is not None and size > cap:
        return Denial(
            Reason.REQUEST_TOO_LARGE,
            f"the request is {size} bytes and max_request_bytes is {cap}; send less",
        )
    return Obligations(url=url, max_response_bytes=service.max_response_bytes)


def names_a_url(target: Target) -> bool:
    """An ambiguous target named a URL that the guard could not read."""
    return bool(target.url or target.ambiguous)


def target_missing(capability: str) -> Denial:
    return Denial(Reason.TARGET_MISSING, f"{capability} needs a target; send target.url")


def origin_not_allowed(capability: str) -> Denial:
    return Denial(
        Reason.ORIGIN_NOT_ALLOWED,
        f"the origin is not allowed for {capability}; add it to the service's origins",
    )


def address_of(target: Target) -> Address | Denial:
    if target.ambiguous:
        return AMBIGUOUS
    try:
        return parse_url(target.url)
    except ValueError as error:
        return Denial(Reason.HOST_NOT_ALLOWED, f"the target {error}; send a plain http(s) URL")


def obligations_of(target: Target, service: Service) -> Obligations:
    """What still binds a call whose target would be denied, but is only observed."""
    url = None
    with suppress(ValueError):
        url = parse_url(target.url).url if target.url and not target.ambiguous else None
    return Obligations(url=url, max_response_bytes=service.max_response_bytes)


def _is_listed(presented: str, service: Service) -> bool:
    try:
        return origin(presented) in service.origins
    except ValueError:
        return False
