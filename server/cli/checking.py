"""`authz check` and `authz explain`."""

import re
from typing import IO, Any

import click
import msgspec
from msgspec.structs import asdict

from authz import Budget, Decision, Explanation, NotFound, Reason, StageOutcome
from authz.client import Client
from authz.values.fields import MAX_CONTENT_BYTES, is_metered
from authz.values.formats import parse

from ..dispatch.log import LogLine
from .options import cluster_option, secret, setting, together, with_server, without_none
from .output import NO, OK, Output, Styled, dollars, shown

_OUTCOME_STYLES = {StageOutcome.PASSED: "green", StageOutcome.DENIED: "red"}
_LOGGED_FIELDS = (
    *("capability", "broker_id", "role", "cluster", "token_id"),
    *("provider", "units", "cost_usd"),
)
# These rest on what the log never holds: secrets, content, URLs, a proxy's settings.
_BEYOND_THE_LOG = {
    *(Reason.TOKEN_MISSING, Reason.TOKEN_UNKNOWN, Reason.GATEWAY_MISMATCH, Reason.ALREADY_SETTLED),
    *(Reason.BROWSER_AGENT_NOT_ALLOWED, Reason.BROWSER_OWNER_MISMATCH, Reason.PAYMENT_DATA),
    *(Reason.HOST_NOT_ALLOWED, Reason.ORIGIN_NOT_ALLOWED, Reason.REQUEST_TOO_LARGE),
    *(Reason.ROUTE_UNMAPPED, Reason.BODY_UNREADABLE),
}

_question = together(
    click.option("--broker", "broker_id", help="The broker that acts."),
    click.option("--role", help="The role that acts inside it."),
    cluster_option,
    click.option("--gateway", help="The tenant that the request claims to be."),
    click.option("--units", type=int, help="The estimate, in units."),
    click.option("--cost-usd", type=float, help="The estimate, in dollars."),
    click.option("--provider", help="The only provider that can be used."),
    click.option("--url", help="The proxy's target."),
    click.option("--origin", help="The request's Origin header."),
    click.option("--agent", help="The browser's agent."),
    click.option("--user", help="The browser's user."),
    click.option("--content", type=click.File("rb"), help="A file of text to scan; - is stdin."),
)


def _fields(options: dict[str, Any]) -> dict[str, Any]:
    given = without_none(options)
    for nested, names in (("target", ("url", "origin")), ("browser", ("agent", "user"))):
        if parts := {name: given.pop(name) for name in names if name in given}:
            given[nested] = parts
    if file := given.get("content"):
        data = file.read(2 * MAX_CONTENT_BYTES)
        given["content"] = parse(data, lambda text: text.decode("utf-8-sig"), file.name)
    return given


@click.command()
@click.argument("capability")
@_question
@setting("--token", "The tenant's token; - reads it from standard input.")
@click.option("--spend", is_flag=True, help="Charge the budget, as a real call would.")
@click.option("--request-id", help="The id to correlate by.")
@with_server
def check(client: Client, out: Output, token: str | None, spend: bool, **options: Any) -> int:
    """Ask whether a request is allowed. A dry run, unless --spend."""
    fields = _fields(options)
    exported = click.get_current_context().get_parameter_source("token")
    about_a_tenant = (
        is_metered(fields["capability"]) or "gateway" in fields or "broker_id" not in fields
    )
    if about_a_tenant or exported is not click.core.ParameterSource.ENVIRONMENT:
        fields["token"] = secret(token, "Token")
    decision = client.check(**without_none(fields), dry_run=not spend)
    if not out.as_json(decision):
        _show_verdict(out, decision)
        _show_terms(out, decision, decision.reservation_id)
        if decision.budget and decision.allowed and not spend:
            out.line(Styled("This was a dry run; --spend charges it.", "dim"))
    return OK if decision else NO


@click.command()
@click.argument("capability", required=False)
@_question
@click.option("--token-id", help="The token's id, from `authz tokens list`.")
@click.option("--request-id", help="Explain the denial with this id, found in --log.")
@click.option("--log", type=click.File("rb"), help="The server's log; - is stdin.")
@with_server
def explain(
    client: Client, out: Output, request_id: str | None, log: IO[bytes] | None, **options: Any
) -> int:
    """Show every stage of a decision, and the remedy."""
    fields, logged, explanation = _fields(options), None, None
    if request_id and log:
        logged = _find(request_id, log)
        from_log = without_none({name: getattr(logged, name) for name in _LOGGED_FIELDS})
        if logged.event != "failed" and logged.reason not in _BEYOND_THE_LOG:
            explanation = client.explain(**from_log | fields)
    elif request_id or log or "capability" not in fields:
        raise click.UsageError("give a CAPABILITY, or both --request-id and --log")
    elif re.fullmatch("req_[0-9a-f]+", fields["capability"]):
        raise click.UsageError("that is a request's id; give it as --request-id, with --log")
    else:
        explanation = client.explain(**fields)

    answer = {} if explanation is None else msgspec.to_builtins(explanation)
    if not out.as_json(answer | ({"logged": logged} if logged else {})):
        if logged:
            _show_logged(out, logged)
        if logged and explanation is not None:
            out.line()
            out.line(Styled("As things stand now, with no content, URL or browser fields:", "dim"))
        if explanation is not None:
            _show_explanation(out, explanation)
    return OK if explanation else NO


def _find(request_id: str, log: IO[bytes]) -> LogLine:
    """The request's last denial or failure, else its last allow."""
    wanted, found = msgspec.json.encode(request_id), []
    for text in log:
        if wanted in text:
            try:  # A log collector may have put something in front.
                found.append(msgspec.json.decode(text[text.find(b"{") :], type=LogLine))
            except msgspec.DecodeError:
                continue
    lines = [line for line in found if line.request_id == request_id and line.event != "changed"]
    if not lines:
        raise NotFound(
            f"the log has no denial of request {request_id}. If it was admitted, `authz usage "
            "--request-id` shows it. If a bridge refused it unasked, that bridge's log does"
        )
    return max(reversed(lines), key=lambda line: line.event != "allowed")


def _show_logged(out: Output, line: LogLine) -> None:
    verdict = Styled(line.event.upper(), "green" if line.event == "allowed" else "red")
    out.line(verdict, line.reason, "at", line.time)
    out.line(line.message)
    names = ("tenant", *_LOGGED_FIELDS, "operation", "caller")
    out.facts({name.replace("_", " ").capitalize(): getattr(line, name) for name in names})


def _show_explanation(out: Output, explanation: Explanation) -> None:
    _show_verdict(out, explanation)
    _show_terms(out, explanation, None)
    out.line()
    rows = (
        (each.name, Styled(each.outcome, _OUTCOME_STYLES.get(each.outcome, "dim")), each.message)
        for each in explanation.stages
    )
    out.table(["Stage", "Outcome", "Why"], rows, prose=["Why"])


def _show_verdict(out: Output, answer: Decision | Explanation) -> None:
    if answer:
        out.line(Styled("ALLOWED", "bold green"), answer.message)
    else:
        out.line(Styled("DENIED", "bold red"), answer.reason.value)
        out.line(answer.message)


def _show_terms(out: Output, answer: Decision | Explanation, reservation_id: str | None) -> None:
    obligations = asdict(answer.obligations) if answer.obligations else {}
    if owner := obligations.get("browser_owner"):
        obligations["browser_owner"] = owner.agent, owner.user
    left = "Would leave" if answer and not reservation_id else "Left today"
    out.facts(
        {left: answer.budget and _remaining(answer.budget), "Providers": answer.providers}
        | {name.replace("_", " ").capitalize(): value for name, value in obligations.items()}
        | {"Reservation": reservation_id}
    )


def _remaining(budget: Budget) -> list[str]:
    counts = (budget.requests_remaining, "requests"), (budget.units_remaining, "units")
    parts = [f"{shown(left)} {what}" for left, what in counts if left is not None]
    if budget.cost_usd_remaining is not None:
        parts.append(dollars(budget.cost_usd_remaining))
    return parts or ["no limit"]
