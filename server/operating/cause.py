"""One reason that a tenant's calls are denied, or soon will be, and its remedy."""

import msgspec

from authz import BudgetStatus

from .commands import Command
from .remedies import TopUp


class Cause(msgspec.Struct, omit_defaults=True):
    blocks: bool  # whether it stops the tenant, or the user, broker or call that was asked about
    message: str
    budget: BudgetStatus | None = None
    remedy: str = ""
    commands: list[Command] = []
    top_up: TopUp | None = None
    is_suspension: bool = False
    only_for: str = ""  # set if it stops only some calls, such as those of "user ada" or a tool
    too_large: bool = False  # One call was denied for its size, and smaller calls still fit.

    @property
    def label(self) -> str:
        if self.only_for:
            return f"Blocked for {self.only_for}"
        return "Too large" if self.too_large else "Blocked" if self.blocks else "Warning"
