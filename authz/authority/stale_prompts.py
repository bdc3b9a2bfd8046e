"""Refuses an approval whose prompt is older than a change to its broker.

The capability hash cannot tell: it is the same after someone else's refusal, and after an upgrade
that was undone. The audit trail can. We search it before taking the policy's lock, and under the
lock we only check that the broker is still the object that it was before the search.
"""

from collections.abc import Callable

from authz.errors import FailedPrecondition
from authz.rules.brokers.installation import DEFAULT_CLUSTER, SHARED
from authz.rules.policy.edits import Edit, Result
from authz.rules.policy.snapshot import Snapshot
from authz.rules.requests import ConsentRequest, RegisterRequest
from authz.store import Store
from authz.store.changes import ChangeQuery
from authz.values.changes import Change, ChangeKind

_EXPECTED_CHANGES = 100
_VERBS = {ChangeKind.CONSENT_REFUSED: "refused", ChangeKind.CONSENT_APPROVED: "approved"}


def unless_stale(
    plan: Callable[[Snapshot], Edit[Result]],
    request: ConsentRequest | RegisterRequest,
    snapshot: Snapshot,
    store: Store,
) -> Callable[[Snapshot], Edit[Result]]:
    approves = request.approved if isinstance(request, ConsentRequest) else request.accepts
    if (shown := request.shown_revision) is None or not approves:
        return plan
    searched = snapshot.brokers.get(request.broker_id)
    query = ChangeQuery(shown, newest_first=True, broker_id=request.broker_id)
    cluster = request.cluster or DEFAULT_CLUSTER
    has_own_manifest = searched is not None and cluster in searched.manifests
    for change in store.changes(query, _EXPECTED_CHANGES):
        # A cluster that has its own manifest ignores the shared one.
        is_overridden = has_own_manifest and change.kind is ChangeKind.BROKER_REGISTERED
        if change.cluster == cluster or (change.cluster == SHARED and not is_overridden):
            raise _stale(_described(change))

    def guarded(locked: Snapshot) -> Edit[Result]:
        has_gone_back = locked.position.revision < shown
        if has_gone_back or locked.brokers.get(request.broker_id) is not searched:
            raise _stale("the broker has changed")
        return plan(locked)

    return guarded


def _described(change: Change) -> str:
    who = change.actor or change.caller or "someone"
    if verb := _VERBS.get(change.kind):
        return f"{who} {verb} {', '.join(change.capabilities) or 'the manifest'}"
    return f"{who} changed the manifest"


def _stale(what: str) -> FailedPrecondition:
    return FailedPrecondition(
        f"the prompt is out of date, because {what} since it was shown; "
        "nothing was recorded, so review the broker and answer again"
    )
