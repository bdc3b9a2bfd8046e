"""The schema, as migrations that every engine applies in order. Never edit a released migration.

Each engine fills in two placeholders: `{text}` is a string type that sorts by bytes, and
`{clustered}` is the option, if the engine has one, that stores a table in primary-key order.
"""

from collections.abc import Iterable

from authz.errors import FailedPrecondition

MIGRATIONS: dict[str, tuple[str, ...]] = {
    "0001_first_schema": (
        # Manifests, grants and tokens, as JSON. A deleted entry keeps its row with a null document,
        # so a process can catch up by selecting the rows above the last revision that it saw.
        """create table policy (
            kind {text} not null,
            name {text} not null,
            cluster {text} not null,
            revision bigint not null,
            document text,
            primary key (kind, name, cluster)
        )""",
        "create index policy_by_revision on policy (revision)",
        """create table changes (
            revision bigint primary key,
            stamp bigint not null,
            document text not null
        ) {clustered}""",
        """create table counters (
            day {text} not null,
            tenant {text} not null,
            capability {text} not null,
            requests bigint not null,
            units bigint not null,
            cost_nanos bigint not null,
            primary key (day, tenant, capability)
        ) {clustered}""",
        """create table events (
            reservation_id {text} primary key,
            request_id {text} not null,
            admitted_at double precision not null,
            day {text} not null,
            tenant {text} not null,
            token_id text not null,
            capability {text} not null,
            broker_id text not null,
            provider text not null,
            requests bigint not null,
            units bigint not null,
            cost_nanos bigint not null,
            content_hash text not null,
            key_hash {text},
            fingerprint text,
            offered text,
            status text,
            latency_ms double precision,
            earlier_attempts text
        ) {clustered}""",
        "create index events_by_tenant on events (tenant, reservation_id)",
        "create index events_by_request on events (request_id, reservation_id)",
        "create unique index events_by_key on events (tenant, key_hash) where key_hash is not null",
        # Summaries read these daily totals, so they still work after the events are pruned.
        """create table totals (
            tenant {text} not null,
            day {text} not null,
            capability {text} not null,
            provider {text} not null,
            broker_id {text} not null,
            requests bigint not null,
            units bigint not null,
            cost_nanos bigint not null,
            unreported bigint not null,
            upstream_errors bigint not null,
            primary key (tenant, day, capability, provider, broker_id)
        ) {clustered}""",
        "create index totals_by_day on totals (day)",
        # The next two tables sum the totals over tenants, in doubles because no budget bounds them.
        # `lane` shards each row, so that concurrent writers seldom update the same row.
        """create table broker_totals (
            broker_id {text} not null,
            day {text} not null,
            capability {text} not null,
            provider {text} not null,
            lane bigint not null,
            requests double precision not null,
            units double precision not null,
            cost_nanos double precision not null,
            unreported double precision not null,
            upstream_errors double precision not null,
            primary key (broker_id, day, capability, provider, lane)
        ) {clustered}""",
        "create index broker_totals_by_day on broker_totals (day)",
        """create table day_totals (
            day {text} not null,
            capability {text} not null,
            provider {text} not null,
            lane bigint not null,
            requests double precision not null,
            units double precision not null,
            cost_nanos double precision not null,
            unreported double precision not null,
            upstream_errors double precision not null,
            primary key (day, capability, provider, lane)
        ) {clustered}""",
        """create table circuits (
            capability {text} not null,
            provider {text} not null,
            epoch bigint not null,
            failures bigint not null,
            open_until double precision,
            primary key (capability, provider)
        ) {clustered}""",
        # After a failure, the store writes to this table to test whether writing works again.
        "create table probes (id bigint primary key, ballast text not null)",
    ),
    # A JSON list. It may be null, because a running 0.1.0 server writes circuits without it.
    "0002_circuit_tenants": ("alter table circuits add column tenants text",),
}


def refuse_newer(applied: Iterable[str]) -> None:
    if unknown := sorted(set(applied) - MIGRATIONS.keys()):
        raise FailedPrecondition(
            f"the database was written by a newer authz (it has migration {unknown[-1]}); "
            "upgrade authz, or restore a backup"
        )
