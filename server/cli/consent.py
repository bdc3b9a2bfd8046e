"""`authz consent`: the install prompt."""

from typing import NamedTuple

import click

from authz import Broker, BrokerState, FailedPrecondition
from authz.client import Client

from .brokers import not_granted, show_broker, styled_state
from .options import actor_option, comma_separated, with_server
from .output import Output, escaped

# Any other level, including a level that only a newer server knows, must be approved by name.
_BULK_APPROVABLE_RISKS = ("low", "medium")


class _Answers(NamedTuple):
    approved: list[str]
    refused: list[str]
    accepts_manifest: bool  # Accepting the current manifest ends the drifted state.


@click.command()
@click.argument("broker_id")
@click.option(
    "--cluster",
    "clusters",
    multiple=True,
    callback=comma_separated,
    help="The clusters to answer for.",
)
@click.option("--approve", multiple=True, callback=comma_separated, help="Capabilities to approve.")
@click.option("--refuse", multiple=True, callback=comma_separated, help="Capabilities to refuse.")
@click.option("--yes", is_flag=True, help="Approve unanswered low and medium risks.")
@click.option("--hash", "expected", help="Approve only if this is the capability hash.")
@click.option("--review", is_flag=True, help="Also ask about capabilities already answered.")
@actor_option
@with_server
def consent(
    client: Client,
    out: Output,
    broker_id: str,
    clusters: list[str],
    approve: list[str],
    refuse: list[str],
    yes: bool,
    expected: str | None,
    review: bool,
    actor: str,
) -> None:
    """Answer a broker's install prompt.

    The command is interactive unless --approve, --refuse or --yes is given. To name several
    clusters or capabilities, repeat the flag or give a comma-separated list.
    """
    interactive = not (approve or refuse or yes)
    if interactive and out.wants_json:
        raise click.UsageError("--json is not interactive; give --approve, --refuse or --yes")
    if both := sorted(set(approve) & set(refuse)):
        raise click.UsageError(f"{escaped(both[0])} is both approved and refused")

    # Clusters with identical prompts are grouped, so that the user answers only once.
    by_prompt: dict[object, list[Broker]] = {}
    for cluster in dict.fromkeys(clusters or [""]):
        broker = client.get_broker(broker_id=broker_id, cluster=cluster)
        if expected not in (None, broker.capability_hash) and (approve or yes or interactive):
            raise FailedPrecondition(
                f"--hash is not the broker's hash in {broker.cluster}; "
                "if the manifest has changed, review the manifest again"
            )
        prompt = broker.capability_hash, broker.capabilities, broker.added, broker.removed
        by_prompt.setdefault(prompt, []).append(broker)

    answered: list[tuple[Broker, _Answers]] = []
    for group in by_prompt.values():
        if interactive:
            answers = _ask(out, group, review)
        else:
            bulk = [
                name for name in _bulk_approvable(_risks_to_ask(group[0])) if name not in refuse
            ]
            answers = _Answers(approve + bulk if yes else approve, refuse, yes or bool(approve))
        answered += [(broker, answers) for broker in group]

    results = [_record(client, broker, answers, actor) for broker, answers in answered]
    if not out.as_json({"brokers": results}):
        rows = ((each.cluster, styled_state(each), not_granted(each)) for each in results)
        out.table(["Cluster", "State", "Not granted"], rows, prose=["Not granted"])


def _risks_to_ask(broker: Broker, review: bool = False) -> dict[str, str]:
    """Maps each capability that the user should be asked about to its risk level."""
    return {
        each.name: each.risk_level
        for each in broker.capabilities
        if each.requested and not each.default
        if review or (each.approved is None and not each.granted)
    }


def _bulk_approvable(risks: dict[str, str]) -> list[str]:
    return [name for name, risk in risks.items() if risk in _BULK_APPROVABLE_RISKS]


def _ask(out: Output, group: list[Broker], review: bool) -> _Answers:
    broker = group[0]
    show_broker(out, broker)
    out.line()
    if len(group) > 1:
        out.line("Your answers are for", [each.cluster for each in group])
    drifted = broker.state is BrokerState.DRIFTED
    if drifted and not _confirm("Accept this upgrade, so that earlier approvals apply again?"):
        return _Answers([], [], accepts_manifest=False)

    risks = _risks_to_ask(broker, review)
    if not (risks or drifted):
        out.line("There is nothing to answer. To change an answer, pass --review.")
    bulk = _bulk_approvable(risks)
    approved = bulk if len(bulk) > 1 and _confirm(f"Allow all of {', '.join(bulk)}?") else []
    approved += [
        name
        for name, risk in risks.items()
        if name not in approved and _confirm(f"Allow {name} ({risk} risk)?")
    ]
    out.line()
    refused = [name for name in risks if name not in approved]
    return _Answers(approved, refused, accepts_manifest=drifted or bool(approved))


def _confirm(question: str) -> bool:
    try:
        return click.confirm(escaped(question), default=False)
    except click.Abort:
        click.echo()
        raise FailedPrecondition(
            "no answer was given, and nothing was recorded; in a script, use --approve or --refuse"
        ) from None


def _record(client: Client, broker: Broker, answers: _Answers, actor: str) -> Broker:
    def answer(approved: bool, names: list[str]) -> Broker:
        return client.consent(
            broker_id=broker.broker_id,
            cluster=broker.cluster,
            capabilities=tuple(names),
            approved=approved,
            capability_hash=broker.capability_hash,
            actor=actor,
        )

    # Refusals are sent first. Otherwise, approving a capability that covers a refused capability
    # would grant the refused capability until the second call.
    result = answer(False, answers.refused) if answers.refused else broker
    return answer(True, answers.approved) if answers.accepts_manifest else result
