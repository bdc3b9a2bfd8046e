"""`authz consent`: the install prompt."""

from typing import NamedTuple

import click

from authz import Broker, BrokerState, FailedPrecondition
from authz.client import Client

from .brokers import show_broker, state_of, withheld_from
from .options import actor_option, comma_separated, with_server
from .output import Output, inert

# Any other level, including a level that only a newer server knows, must be approved by name.
_BULK_APPROVABLE_RISKS = ("low", "medium")


class _Answers(NamedTuple):
    approved: list[str]
    refused: list[str]
    accepts: bool  # the manifest as it stands, which is what ends a drift


@click.command()
@click.argument("broker_id")
@click.option(
    "--cluster", "clusters", multiple=True, callback=comma_separated, help="Answer for these."
)
@click.option(
    "--approve", multiple=True, callback=comma_separated, help="Approve these, without asking."
)
@click.option(
    "--refuse", multiple=True, callback=comma_separated, help="Refuse these, without asking."
)
@click.option("--yes", is_flag=True, help="Approve unanswered low and medium risks.")
@click.option("--hash", "expected", help="Approve only if this is the capability hash.")
@click.option("--review", is_flag=True, help="Ask again about what has been answered.")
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

    It asks, unless --approve, --refuse or --yes is given. Names may be repeated, or parted by
    commas.
    """
    interactive = not (approve or refuse or yes)
    if interactive and out.wants_json:
        raise click.UsageError("--json cannot ask; give --approve, --refuse or --yes")
    if both := sorted(set(approve) & set(refuse)):
        raise click.UsageError(f"{inert(both[0])} is both approved and refused")

    # Clusters that would be shown the same prompt are asked about once.
    alike: dict[object, list[Broker]] = {}
    for cluster in dict.fromkeys(clusters or [""]):
        broker = client.get_broker(broker_id=broker_id, cluster=cluster)
        if expected not in (None, broker.capability_hash) and (approve or yes or interactive):
            raise FailedPrecondition(
                f"--hash is not the broker's hash in {broker.cluster}; "
                "if its manifest has changed, review it again"
            )
        prompt = broker.capability_hash, broker.capabilities, broker.added, broker.removed
        alike.setdefault(prompt, []).append(broker)

    answered: list[tuple[Broker, _Answers]] = []
    for group in alike.values():
        if interactive:
            answers = _ask(out, group, review)
        else:
            bulk = [name for name in _bulk_approvable(_open(group[0])) if name not in refuse]
            answers = _Answers(approve + bulk if yes else approve, refuse, yes or bool(approve))
        answered += [(broker, answers) for broker in group]

    results = [_record(client, broker, answers, actor) for broker, answers in answered]
    if not out.as_json({"brokers": results}):
        rows = ((each.cluster, state_of(each), withheld_from(each)) for each in results)
        out.table(["Cluster", "State", "Not granted"], rows, prose=["Not granted"])


def _open(broker: Broker, review: bool = False) -> dict[str, str]:
    """The risk of each capability that awaits an answer."""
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
    if drifted and not _confirm("Accept this upgrade, so that earlier approvals count again?"):
        return _Answers([], [], accepts=False)

    risks = _open(broker, review)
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
    return _Answers(approved, refused, accepts=drifted or bool(approved))


def _confirm(question: str) -> bool:
    try:
        return click.confirm(inert(question), default=False)
    except click.Abort:
        click.echo()
        raise FailedPrecondition(
            "no answer was given, and nothing was recorded; a script passes --approve or --refuse"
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

    # Refusals first, so that nothing refused is held even for a moment under an approved cover.
    result = answer(False, answers.refused) if answers.refused else broker
    return answer(True, answers.approved) if answers.accepts else result
