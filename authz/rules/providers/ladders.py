"""Provider prices, and ladders. A ladder is a capability's providers, in the order to try them."""

from collections.abc import Mapping
from typing import Annotated

from authz.errors import InvalidArgument
from authz.values.fields import Count, Dollars, Name, one_of
from authz.values.money import to_nanos
from authz.values.records import Record


class Provider(Record):
    usd_per_request: Dollars | None = None
    usd_per_unit: Dollars | None = None
    enabled: bool = True


class Metered(Record):
    """How one metered capability is served."""

    ladder: tuple[Name, ...] | None = None
    default_units: Count = 0
    payment: Annotated[str, one_of("all", "cards", "off")] = "all"  # what the guard refuses

    def __post_init__(self) -> None:
        if self.ladder is not None and not 0 < len(self.ladder) == len(set(self.ladder)):
            raise InvalidArgument.at("ladder", "must name at least one provider, and each once")

    def rungs(self, only: str | None) -> tuple[str, ...] | None:
        """The ladder, narrowed to the provider `only` if the request names one.

        None means that the call needs no provider. An empty tuple means that `only` is not listed.
        """
        if only is None:
            return self.ladder
        return (only,) if self.ladder is None or only in self.ladder else ()


def is_enabled(name: str, providers: Mapping[str, Provider]) -> bool:
    return name not in providers or providers[name].enabled


def cost_of(stated_usd: float | None, provider: Provider | None, units: int, otherwise: int) -> int:
    """The cost in nano-dollars: `stated_usd`, else the provider's price, else `otherwise`."""
    if stated_usd is not None:
        return to_nanos(stated_usd)
    if provider is None or (provider.usd_per_request is None and provider.usd_per_unit is None):
        return otherwise
    return to_nanos((provider.usd_per_request or 0) + (provider.usd_per_unit or 0) * units)
