"""`authz explain --tenant`: prints why a tenant is blocked."""

from typing import Any

import click
import msgspec

from authz import BudgetStatus
from authz.client import Client

from ..operating.budget_text import budget_facts
from ..operating.cause import Cause
from ..operating.diagnosis import Diagnosis
from .options import command_line
from .output import NO, OK, Output, Styled


class _JsonCause(msgspec.Struct, omit_defaults=True):
    """A Cause as --json prints it, with each command as a line for a shell."""

    blocks: bool
    message: str
    budget: BudgetStatus | None = None
    remedy: str = ""
    commands: list[str] = []
    only_for: str = ""
    too_large: bool = False


def explain_tenant(client: Client, out: Output, tenant: str, **whose: Any) -> int:
    if whose.keys() - {"user", "broker_id"}:
        raise click.UsageError("with no CAPABILITY, --tenant takes only --user and --broker")
    diagnosis = Diagnosis(client, tenant)
    causes = diagnosis.of_tenant(**whose)
    blocked = any(cause.blocks for cause in causes)
    plain = [
        _JsonCause(
            c.blocks, c.message, c.budget, c.remedy, _command_lines(c), c.only_for, c.too_large
        )
        for c in causes
    ]
    if not out.as_json({"tenant": diagnosis.tenant, "blocked": blocked, "causes": plain}):
        verdict = Styled("BLOCKED", "bold red") if blocked else Styled("NOT BLOCKED", "bold green")
        out.line(verdict, f"tenant {tenant} {_state(causes)}")
        for cause in causes:
            show_cause(out, cause)
    out.warn(diagnosis.tenant.warnings)
    return NO if blocked else OK


def _state(causes: list[Cause]) -> str:
    if any(cause.blocks and not cause.only_for for cause in causes):
        return "has calls that are denied"
    if some := dict.fromkeys(cause.only_for for cause in causes if cause.only_for):
        return f"is denied only for some, such as {', '.join(some)}"
    if any(cause.too_large for cause in causes):
        return "sent a call that is too large"
    return "is near a limit" if causes else "has room in every budget"


def show_cause(out: Output, cause: Cause, with_budget: bool = True) -> None:
    out.line()
    out.line(Styled(cause.message, "bold" if cause.blocks else "yellow"))
    if cause.budget and with_budget:
        out.facts(budget_facts(cause.budget))
    if cause.remedy:
        out.line(cause.remedy)
    for command in _command_lines(cause):
        click.echo(f"  {command}")  # Rich would wrap it, and a pasted half might run.


def _command_lines(cause: Cause) -> list[str]:
    return [command_line(*command) for command in cause.commands]
