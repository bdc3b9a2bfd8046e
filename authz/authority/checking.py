"""The hot path: Check, BatchCheck and Usage. These are tasks, and never block a thread."""

import secrets
from collections.abc import Awaitable, Callable, Sequence
from itertools import count

from authz.authority.charging import Charge, Post, Report, post_all
from authz.authority.policy_sync import PolicySync
from authz.errors import OVERLOADED, Unavailable
from authz.rules.budgets.events import Settlement, UsageRequest, new_reservation_id
from authz.rules.pipeline.claim import Claim
from authz.rules.pipeline.decide import decide
from authz.rules.policy.snapshot import Snapshot
from authz.rules.tenants.tokens import digest_of, token_id_of
from authz.scheduling.batch_queue import BatchQueue
from authz.scheduling.fair_queue import BYTES_A_CALL, Ticket
from authz.store.writer import Writer
from authz.transport.headers import request_ids
from authz.values.decision import CheckRequest, Decision

# Deciding more than this could take several milliseconds, so it is done on a thread of its own.
_MOST_CHECKS_INLINE = 64
_MOST_TEXT_INLINE = 8 * 1024
# A report's tenant is not known until its event is read. No tenant's name begins with a space.
_REPORTS = " reports"

Outcomes = list[Decision | Claim]


class Checker:
    def __init__(self, policy: PolicySync, writer: Writer, clock: Callable[[], float]) -> None:
        self._policy, self._writer, self._clock = policy, writer, clock
        self._sequence, self._secret = count(), secrets.token_bytes(32)
        self._request_ids = request_ids()
        self._post: Post = writer.batched(post_all)
        self._large = BatchQueue("authz-large-checks", too_slow=OVERLOADED)

    def close(self) -> None:
        self._large.close()

    def cached(self, check: CheckRequest) -> Decision | None:
        """Answers from the verdict cache if it can, which is much quicker than starting a task."""
        snapshot = self._policy.current()
        if snapshot and not self._writer.fault() and (verdict := snapshot.verdicts.get(check)):
            allowed, reason, message = verdict
            return Decision(allowed, reason, message, next(self._request_ids))
        return None

    async def check(self, checks: Sequence[CheckRequest], deadline: float) -> list[Decision]:
        """Decides the checks in order. Those that are charged share one transaction."""
        text = sum(map(_text_size, checks))
        size, memory = len(checks), len(checks) * BYTES_A_CALL + text
        snapshot = self._current() or await self._policy.fresh(Ticket("", 1, memory, deadline))
        if size <= _MOST_CHECKS_INLINE and text <= _MOST_TEXT_INLINE:
            outcomes = self._decide(checks, snapshot)
        else:
            ticket = Ticket(_owner_of(checks[0], snapshot), size, memory, deadline)
            outcomes = await self._decide_in_turn(checks, snapshot, ticket)

        claims = [each for each in outcomes if type(each) is Claim]
        if not claims:
            return outcomes  # type: ignore[return-value]  # They are all decisions.
        ticket = Ticket(claims[0].token.tenant, len(claims), memory, deadline)
        charged = iter(await self._post(Charge(claims), ticket))
        return [each if isinstance(each, Decision) else next(charged) for each in outcomes]

    async def usage(self, request: UsageRequest) -> Settlement:
        """Has no deadline: what was spent is worth recording even if its reporter has left."""
        snapshot = await self.snapshot()
        return await self._post(Report(request, snapshot, self._clock()), Ticket(_REPORTS))

    async def snapshot(self) -> Snapshot:
        """The current policy. Raises Unavailable at once if the store is known to be unusable."""
        return self._current() or await self._policy.fresh(Ticket())

    def _current(self) -> Snapshot | None:
        if fault := self._writer.fault():
            raise Unavailable(fault)
        return self._policy.current()

    def _decide(self, checks: Sequence[CheckRequest], snapshot: Snapshot) -> Outcomes:
        now, ids, new_id = self._clock(), self._request_ids, self._new_reservation_id
        return [
            decide(each, each.request_id or next(ids), snapshot, now, new_id) for each in checks
        ]

    def _decide_in_turn(
        self, checks: Sequence[CheckRequest], snapshot: Snapshot, ticket: Ticket
    ) -> Awaitable[Outcomes]:
        # Each job has a `work` of its own, so it is a batch of one, and is answered when it ends.
        return self._large.submit(lambda _: [self._decide(checks, snapshot)], None, ticket)

    def _new_reservation_id(self, now: float) -> str:
        return new_reservation_id(now, next(self._sequence), self._secret)


def _text_size(check: CheckRequest) -> int:
    size = len(check.content) + len(check.path)
    return size + len(check.target.url) + len(check.target.origin or "") if check.target else size


def _owner_of(check: CheckRequest, snapshot: Snapshot) -> str:
    """Goes by the token, because a tenant could send any gateway to get more turns."""
    if check.token is None:
        return f" broker {check.broker_id}" if check.broker_id in snapshot.brokers else ""
    tenant = snapshot.tenants_by_token.get(token_id_of(digest_of(check.token)))
    return tenant.name if tenant else ""
