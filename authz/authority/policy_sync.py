"""Keeps the snapshot current with the store, before every use, and with the watched files."""

import logging
import threading
from collections.abc import Awaitable, Callable, Sequence

from authz.authority.files import FilePath, WatchedFile
from authz.rules.policy.config import Config, parse_config
from authz.rules.policy.entries import PolicyUpdate, Position
from authz.rules.policy.snapshot import Snapshot
from authz.rules.tenants.tokens import Token
from authz.rules.tenants.tokens_file import parse_tokens
from authz.scheduling.batch_queue import BatchQueue
from authz.scheduling.fair_queue import Ticket
from authz.store import Store

log = logging.getLogger("authz")


class Files:
    """The tokens file and the configuration. They are read first, so a bad one creates no store."""

    def __init__(self, tokens: FilePath | None, config: FilePath | None) -> None:
        self.tokens = None if tokens is None else WatchedFile(tokens, parse_tokens)
        self.config = None if config is None else WatchedFile(config, parse_config)

    def refused(self) -> tuple[str, ...]:
        """Names the files whose latest version was invalid, and so is not in force."""
        return tuple(name for name, file in vars(self).items() if file and file.error)


class PolicySync:
    def __init__(self, store: Store, files: Files, now: float) -> None:
        self._store, self.files = store, files
        self._updating = threading.Lock()
        self._reloading = threading.Lock()
        self._snapshot = Snapshot(files.config.contents if files.config else Config())
        self._refresh(())
        if files.tokens:
            self._set_tokens(files.tokens.contents, now)
        self._refreshes = BatchQueue("authz-policy")

    @property
    def config(self) -> Config:
        return self._snapshot.config

    def close(self) -> None:
        self._refreshes.close()

    @property
    def latest(self) -> Snapshot:
        """The snapshot as it is, which may be stale. Never decide by it."""
        return self._snapshot

    def current(self) -> Snapshot | None:
        """Returns the snapshot if it is known to be current. Otherwise await `fresh`."""
        snapshot = self._snapshot
        return snapshot if self._store.local_stamp() == snapshot.position.stamp else None

    def fresh(self, ticket: Ticket) -> Awaitable[Snapshot]:
        """Gives the snapshot, with every change that was committed before this call began."""
        return self._refreshes.submit(self._refresh, None, ticket)

    def _refresh(self, waiting: Sequence[None]) -> list[Snapshot]:
        """One query serves all the calls that were waiting when it was sent."""
        if self._store.stamp() != self._snapshot.position.stamp:
            self.caught_up(self._store.updates_since)
        return [self._snapshot] * len(waiting)

    def caught_up(self, fetch: Callable[[Position], PolicyUpdate]) -> Snapshot:
        """Applies what `fetch` returns for the snapshot's position, and returns the snapshot."""
        while True:
            snapshot = self._snapshot
            update = fetch(snapshot.position)
            with self._updating:
                if snapshot is not self._snapshot:
                    continue  # Another thread replaced the snapshot, so fetch again.
                if update.rewound:
                    log.error("the store was rolled back to revision %d", update.position.revision)
                    snapshot = snapshot.without_stored_policy()
                if snapshot.position.revision < update.position.revision:
                    snapshot.apply(update.entries, update.position)
                self._snapshot = snapshot
                return snapshot

    def reload(self, now: float) -> None:
        tokens, config = self.files.tokens, self.files.config
        with self._reloading:
            if config and config.reload():
                with self._updating:
                    self._snapshot.set_config(config.contents)
            if tokens and tokens.reload():
                self._set_tokens(tokens.contents, now)

    def _set_tokens(self, tokens: dict[str, Token], now: float) -> None:
        with self._updating:
            self._snapshot.set_file_tokens(tokens)
        for token_id in tokens:
            tenant = self._snapshot.tenants_by_token[token_id]
            for warning in tenant.warnings(tenant.tokens[token_id], now):
                log.warning("token %s of tenant %s: %s", token_id, tenant.name, warning)
