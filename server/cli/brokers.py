"""The commands for brokers, the capability catalog and the audit trail."""

import click

from authz import Broker, BrokerState, paginate
from authz.authority.files import load
from authz.client import Client
from authz.values.formats import parse_json

from .file_checks import misspelt_keys
from .options import FILE, actor_option, cluster_option, with_server
from .output import Output, Styled

_RISK_STYLES = {"high": "red", "medium": "yellow", "low": "green"}
_STATE_STYLES = {BrokerState.ACTIVE: "green", BrokerState.DRIFTED: "red"}


@click.command()
@click.argument("broker_id")
@click.argument("manifest", type=FILE)
@click.option("--cluster", help="Register in this cluster only, not in all.")
@actor_option
@with_server
def register(
    client: Client, out: Output, broker_id: str, manifest: str, cluster: str | None, actor: str
) -> None:
    """Install or upgrade a broker from its manifest."""
    document = load(manifest, parse_json)
    broker = client.register(broker_id=broker_id, manifest=document, cluster=cluster, actor=actor)
    for problem in misspelt_keys(document):
        out.note(f"Warning: {problem}")
    if not out.as_json({"broker": broker}):
        show_broker(out, broker)
        if broker.state is not BrokerState.ACTIVE:
            out.line()
            out.line("To review the capabilities that are not granted, run `authz consent`.")


@click.command()
@click.argument("broker_id")
@click.option("--cluster", help="Unregister from this cluster only, not from all.")
@actor_option
@with_server
def unregister(
    client: Client, out: Output, broker_id: str, cluster: str | None, actor: str
) -> None:
    """Remove a broker and its approvals. The user's refusals are kept."""
    client.unregister(broker_id=broker_id, cluster=cluster, actor=actor)
    if not out.as_json({}):
        out.line(f"Unregistered {broker_id}.")


@click.command()
@click.argument("broker_id", required=False)
@cluster_option
@with_server
def brokers(client: Client, out: Output, broker_id: str | None, cluster: str | None) -> None:
    """List the brokers, or show one broker."""
    if broker_id is not None:
        broker = client.get_broker(broker_id=broker_id, cluster=cluster)
        if not out.as_json({"broker": broker}):
            show_broker(out, broker)
            out.line()
            out.table(
                ["Role", "May use"], ((r.name, r.caps) for r in broker.roles), prose=["May use"]
            )
        return
    found = list(paginate(client.list_brokers, cluster=cluster))
    if not out.as_json({"brokers": found}):
        out.table(
            ["Broker", "State", "Requested, and not granted"],
            ((each.broker_id, styled_state(each), not_granted(each)) for each in found),
            prose=["Requested, and not granted"],
            empty="There are no brokers. Add a broker with `authz register`.",
        )


def styled_state(broker: Broker) -> Styled:
    return Styled(broker.state, _STATE_STYLES.get(broker.state, "yellow"))


def _styled_risk(level: str) -> Styled:
    """A level that only a newer server knows is coloured like high risk."""
    return Styled(level, _RISK_STYLES.get(level, "red"))


def not_granted(broker: Broker) -> list[str]:
    return [each.name for each in broker.capabilities if each.requested and not each.granted]


def show_broker(out: Output, broker: Broker) -> None:
    """Prints the requested capabilities, riskiest first, and what an upgrade changed."""
    manifest, drifted = broker.manifest or {}, broker.state is BrokerState.DRIFTED
    out.line(Styled(broker.broker_id, "bold"), "is", styled_state(broker), "in", broker.cluster)
    out.facts(
        {
            "Name": manifest.get("name"),
            "About": manifest.get("description"),
            "Hash": broker.capability_hash,
            "Added": broker.added if drifted else (),
            "Removed": broker.removed,
            "By default": [c.name for c in broker.capabilities if c.default and c.granted],
        }
    )
    answers = {True: "approved", False: "refused", None: "unanswered"}
    rows = [
        (
            each.name,
            _styled_risk(each.risk_level),
            "granted" if each.granted else answers[each.approved],
            each.description + (f". Covers {', '.join(each.covers)}" if each.covers else ""),
        )
        for each in broker.capabilities
        if (each.requested and not each.default) or each.approved is False
    ]
    if rows:
        out.line()
        out.table(["Capability", "Risk", "Answer", "Description"], rows, prose=["Description"])


@click.command()
@click.argument("names", nargs=-1)
@with_server
def capabilities(client: Client, out: Output, names: tuple[str, ...]) -> None:
    """List all capabilities, or only the named ones."""
    found = client.list_capabilities(names=names)
    if not out.as_json({"capabilities": found}):
        rows = (
            (
                each.name,
                each.category,
                _styled_risk(each.risk_level),
                each.description + (" (default)" if each.default else ""),
            )
            for each in found
        )
        out.table(["Capability", "Category", "Risk", "Description"], rows, prose=["Description"])


@click.command()
@click.option(
    "--after", type=click.IntRange(0), default=0, help="Show only later revisions than this."
)
@with_server
def changes(client: Client, out: Output, after: int) -> None:
    """Show who changed which manifest, grant or token."""
    found = list(paginate(client.list_changes, after_revision=after))
    if out.as_json({"changes": found}):
        return
    rows = []
    for each in found:
        subject = each.broker_id or " of ".join(filter(None, (each.token_id, each.tenant)))
        subject += f" in {each.cluster}" if each.cluster else ""
        subject += f": {', '.join(each.capabilities)}" if each.capabilities else ""
        who = [name for name in (each.actor, each.caller and f"key {each.caller}") if name]
        rows.append((each.revision, each.changed_at, who, each.kind, subject.strip()))
    out.table(
        ["Rev", "When", "Who", "What", "To"],
        rows,
        numbers=["Rev"],
        prose=["Who", "To"],
        empty="There are no changes.",
    )
