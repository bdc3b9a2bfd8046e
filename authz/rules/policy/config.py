"""`authz.toml`: services, routes, ladders, prices, plans, breakers, observing and capabilities."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Annotated, Any

from authz.errors import InvalidArgument, Problem, did_you_mean, quoted
from authz.rules.brokers.catalog import BUILT_IN, RISK_LEVELS, Capability, Catalog
from authz.rules.brokers.hosts import NETWORK
from authz.rules.budgets.limits import Scope, scopes_of
from authz.rules.guards import browser, targets, tools
from authz.rules.guards.targets import Service
from authz.rules.policy.route_table import RouteTable
from authz.rules.policy.routes import Route, route_list
from authz.rules.providers.breakers import Breakers
from authz.rules.providers.ladders import Ladder, Metered
from authz.rules.providers.prices import Provider, Work, price_gap, with_model
from authz.rules.tenants.settings import Plan, unknown_plan
from authz.values.denials import MOST_RECENT_DENIALS
from authz.values.fields import (
    CapabilityName,
    Count,
    MeteredName,
    Name,
    is_metered,
    one_of,
    whole_number_up_to,
)
from authz.values.formats import parse_toml
from authz.values.records import Record
from authz.values.validation import problems_of, read

OBSERVABLE = ("broker", "role", "target", "payment", "budget")

_UNCONFIGURED = Metered()


class _AddedCapability(Record):
    description: Name
    risk_level: Annotated[str, one_of(*RISK_LEVELS)]
    category: Name = "api"
    default: bool = False


class Config(Record, dict=True):
    services: dict[CapabilityName, Service] = {}
    metered: dict[MeteredName, Metered] = {}
    providers: dict[Name, Provider] = {}
    breakers: Breakers = Breakers()
    capabilities: dict[CapabilityName, _AddedCapability] = {}
    strict_names: bool = False
    plans: dict[Name, Plan] = {}
    default_plan: Name | None = None
    observe: dict[Scope, tuple[Annotated[str, one_of(*OBSERVABLE)], ...]] = {}
    free_messages_minute: Count = 3000  # for each tenant, in each process
    recent_denials: Annotated[int, whole_number_up_to(MOST_RECENT_DENIALS)] = 10
    routes: Annotated[tuple[Route, ...], route_list] = ()

    def __post_init__(self) -> None:
        if problems := list(self._contradictions()):
            raise InvalidArgument(problems)

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(
            Capability(name, added.description, added.category, added.risk_level, added.default)
            for name, added in self.capabilities.items()
        )

    @cached_property
    def service_by_capability(self) -> dict[str, Service]:
        return {
            capability: self.services[name] for capability, name in self._guarded_capabilities()
        }

    @cached_property
    def tool_prefixes(self) -> dict[str, str]:
        """For each capability of a service, what comes before a tool's name in the tool's scope."""
        return {
            capability: f"{tools.PREFIX}{name}:"
            for capability, name in self._guarded_capabilities()
        }

    @cached_property
    def tool_scope_prefixes(self) -> dict[str, str]:
        """`tool_prefixes`, for only the services whose tools each need a scope in the token."""
        services = self.service_by_capability
        return {
            name: each for name, each in self.tool_prefixes.items() if services[name].tool_scopes
        }

    @cached_property
    def route_table(self) -> RouteTable:
        return RouteTable(self.routes)

    @cached_property
    def observing(self) -> dict[str, tuple[str, ...]]:
        """The scopes that have observed stages, with those stages in order."""
        return {
            scope: tuple(stage for stage in OBSERVABLE if stage in stages)
            for scope, stages in sorted(self.observe.items())
            if stages
        }

    @cached_property
    def unenforced(self) -> list[Problem]:
        """The checks that are configured and yet deny nothing, which must not be forgotten."""
        allowed = "so what it would deny is allowed"
        return (
            [
                Problem(("observe", scope), f"the {stage} stage is only observed, {allowed}")
                for scope, stages in self.observing.items()
                for stage in stages
            ]
            + [
                Problem(
                    ("routes", place),
                    f"names {route.capability} but is unguarded, {allowed}"
                    if route.capability
                    else "is unguarded, and matches every path",
                )
                for place, route in enumerate(self.routes)
                if route.unguarded_scope
            ]
            + list(self._missed_by_services())
        )

    def _missed_by_services(self) -> Iterator[Problem]:
        """A service that is named after a capability does not guard it unless it lists it."""
        used = {route.capability for route in self.routes} | self.metered.keys()
        for capability in sorted(used - self.service_by_capability.keys()):
            for name in dict.fromkeys((capability, *capability.split(":"))):
                if name in self.services and not self.services[name].capabilities:
                    complaint = f'does not guard {capability}; add capabilities = ["{capability}"]'
                    yield Problem(("services", name), complaint)

    @cached_property
    def unguarded(self) -> tuple[str, ...]:
        return tuple(sorted({route.unguarded_scope for route in self.routes} - {""}))

    def observed(self, capability: str) -> Collection[str]:
        if not (observing := self.observing):
            return ()
        return {stage for scope in scopes_of(capability) for stage in observing.get(scope, ())}

    def guards_target(self, capability: str) -> bool:
        return capability in self.service_by_capability or capability.startswith(targets.PREFIXES)

    def expects_url(self, capability: str) -> bool:
        """An emptied list of hosts still expects a URL, so that it denies every request."""
        service = self.service_by_capability.get(capability)
        return service is None or service.require_url or service.hosts is not None

    def serving(self, capability: str) -> Metered:
        return self.metered.get(capability, _UNCONFIGURED)

    def ladder(self, capability: str, only: str | None) -> Ladder:
        whole = self._whole_ladders.get(capability) if only is None else None
        return whole or self.serving(capability).ladder_for(only, self.providers)

    @cached_property
    def _whole_ladders(self) -> dict[str, Ladder]:
        return {name: each.ladder_for(None, self.providers) for name, each in self.metered.items()}

    def has_price(self, capability: str) -> bool:
        """A browser session is estimated at its cost cap, and a model has its published price."""
        if any(route.is_for_models and route.capability == capability for route in self.routes):
            return True
        missing = self.ladder(capability, None).missing_price
        return capability.startswith(browser.PREFIX) or not missing

    def tool_scope(self, capability: str, tool: str | None) -> str:
        """The scope whose limits also bind a call of this tool, or "" if there is none."""
        prefix = self.tool_prefixes.get(capability) if tool else None
        return tools.scope(prefix, tool) if prefix and tool else ""

    def service_of_tool(self, scope: str) -> str:
        """The capability of the service whose tool or tools the scope names, or "" if none."""
        capability = scope
        while scope.startswith(tools.PREFIX) and (capability := capability.rpartition(":")[0]):
            if self.tool_prefixes.get(capability) == f"{capability}:":
                is_capability = any(scope in scopes_of(each) for each in self.tool_prefixes)
                return "" if is_capability else capability
        return ""

    def is_of_unlisted_tool(self, scope: str) -> bool:
        capability = self.service_of_tool(scope)
        listed = self.service_by_capability[capability].tools if capability else None
        return listed is not None and scope not in {
            tools.scope(f"{capability}:", t) for t in listed
        }

    def _guarded_capabilities(self) -> Iterator[tuple[str, str]]:
        for name, service in self.services.items():
            for capability in service.capabilities.union(p + name for p in targets.PREFIXES):
                yield capability, name

    def _unusable_routes(self) -> Iterator[Problem]:
        yield from self.route_table.unreachable()
        for place, route in enumerate(self.routes):
            try:
                route.require_complete()
            except InvalidArgument as error:
                yield from problems_of(error, "routes", place)
            if route.unguarded:
                continue
            capability = route.capability
            # A broker's manifest names the hosts for `network`, so that needs no service.
            by_manifest = capability == NETWORK and route.names_broker
            names_url = route.target_header or route.target_field
            needs_service = (names_url and not by_manifest) or self.guards_target(capability)
            if needs_service and capability not in self.service_by_capability:
                complaint = f"needs a service that guards {capability}; add one under [services]"
                yield Problem(("routes", place), complaint)
            service = self.service_by_capability.get(capability)
            if (
                route.protocol != "mcp"
                and service
                and tools.is_guarded_by_tool(service, capability)
            ):
                complaint = f'needs protocol = "mcp", because {capability} is guarded by tool'
                yield Problem(("routes", place), complaint)
            needs_url = service and service.require_url
            if needs_url and route.target == "none" and "target" not in self.observed(capability):
                complaint = f"is none, so the service of {capability} needs require_url = false"
                yield Problem(("routes", place, "target"), complaint)
            ladder = self.serving(capability).ladder
            if route.provider and ladder and route.provider not in ladder:
                complaint = f"is not on the ladder of {capability}"
                hint = did_you_mean(route.provider, ladder)
                yield Problem(("routes", place, "provider"), complaint + hint)
            if gap := self._price_gap(route):
                field = "model" if gap.path == ("model",) else "estimated_units"
                complaint = f"{gap.complaint} (or set cost_usd)"
                yield Problem(("routes", place, field, *gap.path[1:]), complaint)

    def _price_gap(self, route: Route) -> Problem | None:
        """Why every Check on this route would be refused for lack of a price."""
        if route.cost_usd is not None or route.capability.startswith(browser.PREFIX):
            return None
        if route.is_for_models:  # Each request names its model.
            return None
        kinds: Any = route.check_fields.get("units_by_kind")
        work = Work(route.model or "", 0, kinds)
        ladder = self.ladder(route.capability, route.provider)
        if not price_gap(work, rungs := ladder.rungs or (), self.providers):
            return None
        prices = with_model(work.model, rungs, self.providers, at=0)  # Any day's price will do.
        # Disabling a provider must never make the file invalid, or that provider would stay on.
        return price_gap(work, rungs, prices) and price_gap(work, ladder.enabled, prices)

    def _contradictions(self) -> Iterator[Problem]:
        yield from self._unusable_routes()

        if self.default_plan and self.default_plan not in self.plans:
            yield Problem(("default_plan",), unknown_plan(self.default_plan, self.plans))

        claimed: dict[str, str] = {}
        for capability, name in self._guarded_capabilities():
            if (first := claimed.setdefault(capability, name)) != name:
                complaint = f"{quoted(capability)} is guarded by service {quoted(first)} too"
                yield Problem(("services", name, "capabilities"), complaint)

        # A provider needs no table. But a table whose name is close to one on a ladder is probably
        # misspelt, and its price or `enabled = false` would silently be lost.
        rungs = {rung for metered in self.metered.values() for rung in metered.ladder or ()}
        for name in self.providers.keys() - rungs:
            if hint := did_you_mean(name, rungs - self.providers.keys()):
                yield Problem(
                    ("providers", name),
                    f"is on no ladder{hint} (if both are meant, give each a table)",
                )

        for name, added in self.capabilities.items():
            if any(name == entry.name for entry in BUILT_IN):
                yield Problem(("capabilities", name), "is built in, and cannot be redefined")
            elif is_metered(name) and (added.default or added.risk_level != "high"):
                yield Problem(("capabilities", name), "is metered, so high risk and never default")


def parse_config(data: bytes) -> Config:
    settings = parse_toml(data)
    # A file that a failed export or a half-done save has emptied would remove every limit.
    if not settings:
        raise ValueError("has no settings; it may be half saved, or its export may have failed")
    return read(Config, settings)
