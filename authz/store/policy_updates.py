"""What has become of the policy since a process last looked.

Each change has a revision, which counts, and a stamp, which is random. A restore or a failover can
take a database back and let it count up again, so only the stamp shows that it is the same history.
"""

from collections.abc import Callable

import msgspec

from authz.rules.policy.entries import KINDS, Entry, PolicyUpdate, Position
from authz.store.engine import Row
from authz.store.rows import POLICY


def updates_since(known: Position, run: Callable[[str], list[Row]]) -> PolicyUpdate:
    marks = [
        Position(*row)
        for row in run(
            "select revision, stamp from changes "
            f"where revision in ({known.revision:d}, (select max(revision) from changes))"
        )
    ]
    latest, rewound = max(marks, default=Position()), known not in (*marks, Position())
    if latest == known:
        return PolicyUpdate([], latest, rewound=False)
    # These may be newer than `latest`, which does no harm: they will be read again.
    found = run(
        f"select {', '.join(POLICY.columns)} from policy "
        f"where revision > {0 if rewound else known.revision:d}"
    )
    # Each row is let go as it is read, or a large policy would be in memory twice.
    return PolicyUpdate([_entry(*found.pop()) for _ in range(len(found))], latest, rewound)


def _entry(kind: str, name: str, cluster: str, revision: int, document: str | None) -> Entry:
    decoded = None if document is None else msgspec.json.decode(document, type=KINDS[kind])
    return Entry(kind, name, cluster, decoded)
