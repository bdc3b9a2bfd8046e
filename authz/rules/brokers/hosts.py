"""The hosts to which a manifest narrows `network`: their spelling, and which cover which."""

import re
from collections.abc import Iterable
from typing import Annotated

from authz.rules.guards.hosts import HostRule, host_rule, parse_url
from authz.rules.guards.targets import address_of, names_a_url, target_missing
from authz.values.decision import Denial, Obligations, Reason, Target

NETWORK = "network"
MAX_HOSTS = 256
# Stands for a manifest without `hosts`. No entry can be spelled so.
EVERY_HOST = "*:*"
_PLAIN = re.compile(r"[a-z0-9._-]*|\[[0-9a-f:]+\]")

Hosts = tuple[str, ...] | None  # None stands for every public host.


def _spelling(value: object) -> str:
    """Lowercase ASCII, so that the prompt shows a lookalike name as its "xn--" form."""
    rule = host, port = host_rule(value)
    pattern = host if host[:1] not in ("", ".") else f"*{host}"
    text = pattern if port is None else f"{pattern}:{port}"
    # The spelling is what is enforced, and the parser can change a meaning: "%2a" becomes a star.
    if not _PLAIN.fullmatch(host) or host_rule(text) != rule:
        raise ValueError("is not a valid host")
    return text


HostPattern = Annotated[str, _spelling]


def beyond(hosts: Hosts, accepted: Hosts) -> tuple[str, ...]:
    """The hosts that no accepted pattern covers."""
    if accepted is None:
        return ()
    if hosts is None:
        return (EVERY_HOST,)
    new = sorted(set(hosts).difference(accepted))
    rules = [host_rule(each) for each in accepted] if new else []
    return tuple(each for each in new if not _is_covered(host_rule(each), rules))


def _is_covered(rule: HostRule, rules: Iterable[HostRule]) -> bool:
    if not rule.host:
        return False
    sample = parse_url(f"http://{rule.host.removeprefix('.')}/")
    # To test a wildcard, we use a literal star as the label. Only another wildcard matches that.
    if rule.host.startswith("."):
        sample = sample._replace(host=f"*{rule.host}")
    return any(
        each.port == rule.port and HostRule(each.host, None).matches(sample) for each in rules
    )


def judge_target(
    target: Target, rules: Iterable[HostRule] | None, broker_id: str
) -> Denial | Obligations:
    """Judges the URL as written. Whoever connects must still judge the address behind a name."""
    if not names_a_url(target):
        return target_missing(NETWORK)
    address = address_of(target)
    if isinstance(address, Denial):
        return address
    if rules is None:
        rules, cause = [HostRule("", address.port)], "is not public; send a public URL"
    else:
        cause = f"is not among the hosts of broker {broker_id}; add it to the manifest's hosts"
    if any(rule.matches(address) for rule in rules):
        return Obligations(url=address.url)
    return Denial(Reason.HOST_NOT_ALLOWED, f"the target {cause}")
