"""`authz tokens`. A new secret is the only thing on standard output, so scripts can capture it."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import click
import msgspec

from authz import FailedPrecondition, IssuedToken, NotFound, TokenInfo, TokenState, paginate
from authz.client import Client
from authz.errors import did_you_mean, quoted
from authz.rules.budgets.limits import scopes_of
from authz.rules.requests import CLEARABLE
from authz.rules.tenants.tokens import FILE, NOT_AN_ID, SECRET_PREFIX

from ..operating.budget_text import lifted_limits_text
from ..operating.mistyping import require_separate_scopes
from ..operating.text import formatted
from .limit_options import LIMIT_KEYS, TypedLimit, limit_fields, limit_option
from .options import (
    actor_option,
    combined,
    comma_separated,
    comma_separated_or_none,
    future_time,
    parsed_by,
    with_server,
    without_none,
)
from .output import Output, Styled
from .tenants import confirm_if_lookalike

_KEY_SUFFIXES = [f".{key}" for key in LIMIT_KEYS]


_limit_option = limit_option(
    "--limit",
    "limits",
    "A limit, which binds the whole tenant. SCOPE is a capability, PREFIX:* or *. KEY defaults to "
    'requests_day. An N of "none" removes the limit.',
)
_terms_options = combined(
    click.option(
        "--scope",
        "scopes",
        multiple=True,
        callback=comma_separated_or_none,
        help="The capabilities that the token may use.",
    ),
    click.option("--label", help="What to call the token, such as staging."),
    _limit_option,
    click.option(
        "--expires",
        "expires_at",
        type=parsed_by(future_time),
        metavar="WHEN",
        help="A duration such as 30d, or a time.",
    ),
    click.option(
        "--browser-owner",
        nargs=2,
        metavar="AGENT USER",
        help="Pin browsers to this agent and user.",
    ),
    click.option(
        "--browser-agent",
        "browser_allowed_agents",
        multiple=True,
        callback=comma_separated_or_none,
        help="Allow only these browser agents.",
    ),
    actor_option,
)


def _refuse_misspelt_scopes(typed: Sequence[TypedLimit], scopes: Iterable[str]) -> None:
    """A misspelt scope would leave the intended capability unlimited."""
    matching = sorted({match for scope in scopes for match in scopes_of(scope)})
    for each in typed:
        is_of_tool = each.scope.startswith("mcp:") and each.scope.rpartition(":")[0] in matching
        if each.amount is not None and each.scope not in matching and not is_of_tool:
            spellings = [f"{scope}{key}" for scope in matching for key in ("", *_KEY_SUFFIXES)]
            hint = did_you_mean(each.scope, spellings) or "; add it with --scope"
            raise click.UsageError(f"--limit: {quoted(each.scope)} is not among the scopes{hint}")


def _terms_fields(options: dict[str, Any], scopes: Iterable[str]) -> dict[str, Any]:
    """Turns the options into arguments for update_token, without absent options."""
    require_separate_scopes(options["scopes"])
    _refuse_misspelt_scopes(options["limits"], scopes)
    if owner := options["browser_owner"]:
        options["browser_owner"] = {"agent": owner[0], "user": owner[1]}
    limits = limit_fields({"limits": options["limits"]}, options.get("clear", ()))
    return without_none(options) | limits


@click.group()
def tokens() -> None:
    """Issue, list, update, rotate and revoke tenants' tokens."""


@tokens.command()
@click.argument("tenant")
@_terms_options
@with_server
def issue(client: Client, out: Output, **options: Any) -> None:
    """Create a token. Its secret is shown only once."""
    if not options["scopes"]:
        raise click.UsageError("give at least one --scope, or the token can do nothing")
    terms = _terms_fields(options, options["scopes"])
    del terms["clear"]  # A new token has nothing to clear.
    confirm_if_lookalike(client, out, options["tenant"])
    issued = client.issue_token(**terms)
    _show_secret(out, issued)
    out.warn(issued.warnings)


@tokens.command("list")
@click.argument("token_id", required=False)
@click.option("--tenant", help="List only this tenant's tokens.")
@with_server
def list_tokens(client: Client, out: Output, token_id: str | None, tenant: str | None) -> None:
    """List the tokens, or show one token."""
    if token_id is not None:
        return _show(out, _get_token(client, token_id, tenant))
    found = sorted(paginate(client.list_tokens, tenant=tenant), key=lambda each: each.tenant)
    if out.as_json({"tokens": found}):
        return None
    return out.table(
        ["Token id", "Tenant", "State", "Label", "Issued", "Last used", "Scopes"],
        (
            (
                *(each.token_id, each.tenant, _styled_state(each), each.label or "-"),
                *(each.issued_on or "-", each.last_used_on or "-", each.scopes),
            )
            for each in found
        ),
        prose=["Label", "Scopes"],
        empty="There are no tokens. Create a token with `authz tokens issue`.",
    )


@tokens.command()
@click.argument("token_id")
@_terms_options
@click.option(
    "--add-scope",
    "added",
    multiple=True,
    callback=comma_separated,
    help="Add scopes, keeping the others.",
)
@click.option("--active/--inactive", default=None, help="Enable or disable the token.")
@click.option(
    "--clear",
    multiple=True,
    type=click.Choice(CLEARABLE),
    metavar="FIELD",
    help=f"Clear a field: {', '.join(CLEARABLE)}.",
)
@with_server
def update(client: Client, out: Output, added: list[str], **options: Any) -> None:
    """Change the given fields, and keep the rest. --scope replaces every scope."""
    token = _get_token(client, options["token_id"])
    if options["scopes"] is not None:
        options["clear"] += ("scopes",)
    kept = () if "scopes" in options["clear"] else token.scopes
    options["scopes"] = [*(options["scopes"] or ()), *added]
    terms = _terms_fields(options, [*kept, *options["scopes"]])
    _show(out, client.update_token(**terms, merge=True))


@tokens.command()
@click.argument("token_id")
@click.option(
    "--grace",
    type=parsed_by(future_time),
    default="24h",
    metavar="WHEN",
    help="When the old token expires.",
)
@_limit_option
@actor_option
@with_server
def rotate(
    client: Client,
    out: Output,
    token_id: str,
    grace: datetime,
    limits: Sequence[TypedLimit],
    actor: str,
) -> None:
    """Issue a token with the same terms, and expire the old token after a grace period."""
    old = _get_token(client, token_id)
    if old.source == FILE:
        raise FailedPrecondition(
            f"{token_id} is in the tokens file; add a new token there, "
            "and give the old token an expires_at"
        )
    _refuse_misspelt_scopes(limits, old.scopes)
    issued = client.rotate_token(
        token_id=token_id, grace_ends_at=grace, actor=actor, **limit_fields({"limits": limits}, ())
    )
    _show_secret(out, issued)
    out.note(f"{token_id} expires at {formatted(min(grace, old.expires_at or grace))}.")
    if old.expires_at:
        out.note(f"{issued.token_id} keeps the old expiry, {formatted(old.expires_at)}.")
    out.warn(issued.warnings)


@tokens.command()
@click.argument("token_id")
@actor_option
@with_server
def revoke(client: Client, out: Output, token_id: str, actor: str) -> None:
    """Revoke a token permanently."""
    token = client.revoke_token(token_id=token_id, actor=actor)
    if not out.as_json({"token": token}):
        out.line(f"Revoked {token.token_id} of tenant {token.tenant}.")
        out.warn([lifted_limits_text(token)] if token.limits else [])


def _get_token(client: Client, token_id: str, tenant: str | None = None) -> TokenInfo:
    # An empty id would match every token; "-" matches none.
    for token in client.list_tokens(token_id=token_id or "-", tenant=tenant):
        return token
    if token_id.startswith(SECRET_PREFIX):
        raise NotFound(NOT_AN_ID)
    whose = f" of tenant {tenant}" if tenant else ""
    raise NotFound(f"no token{whose} has that id; see `authz tokens list`")


def _styled_state(token: TokenInfo) -> Styled:
    if token.state is TokenState.ACTIVE and token.expires_at:
        return Styled(f"until {token.expires_at:%Y-%m-%d}", "yellow")
    return Styled(token.state, "green" if token.state is TokenState.ACTIVE else "red")


def _show_secret(out: Output, issued: IssuedToken) -> None:
    if not out.as_json(issued):
        click.echo(issued.token)
        out.note(f"The secret of {issued.token_id} cannot be shown again.")


def _show(out: Output, token: TokenInfo) -> None:
    if not out.as_json({"token": token}):
        _show_terms(out, token)
    out.warn(token.warnings)


def _show_terms(out: Output, token: TokenInfo) -> None:
    owner, agents = token.browser_owner, token.browser_allowed_agents
    out.line(Styled(token.token_id, "bold"), "of", token.tenant, "is", Styled(token.state, "bold"))
    out.facts(
        {
            "Label": token.label or None,
            "Source": token.source,
            "Issued": token.issued_on or None,
            "Last used": token.last_used_on or None,
            "Expires": token.expires_at,
            "Scopes": token.scopes,
            "Browser owner": owner and (owner.agent, owner.user),
            "Browser agents": "none" if agents == () else agents,
        }
        | {
            f"Limit on {name}": [f"{key}={n}" for key, n in msgspec.to_builtins(limit).items()]
            for name, limit in sorted(token.limits.items())
        }
    )
