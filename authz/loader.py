"""Keeps the view current: with the store before every use, and with the files as they change."""

import logging
import threading
from collections.abc import Callable

from authz.config import Config, parse_config
from authz.errors import Unavailable
from authz.files import FilePath, WatchedFile
from authz.policy import Entry
from authz.store import Store
from authz.store.grouping import PATIENCE_SECONDS
from authz.tenants.tokens import Token
from authz.tenants.tokens_file import parse_tokens
from authz.view import View

log = logging.getLogger("authz")


class Files:
    """The tokens file and the configuration, read before anything else is touched."""

    def __init__(self, tokens: FilePath | None, config: FilePath | None) -> None:
        self.tokens = None if tokens is None else WatchedFile(tokens, parse_tokens)
        self.config = None if config is None else WatchedFile(config, parse_config)

    def refused(self) -> tuple[str, ...]:
        return tuple(name for name, file in vars(self).items() if file and file.error)


class Loader:
    def __init__(self, store: Store, files: Files, now: float) -> None:
        self._store, self.files = store, files
        self._fetching = threading.Lock()
        self._updating = threading.Lock()
        self._reloading = threading.Lock()
        self._view = View(files.config.contents if files.config else Config())
        self.fresh()
        if files.tokens:
            self._set_tokens(files.tokens.contents, now)

    @property
    def config(self) -> Config:
        return self._view.config

    def fresh(self) -> View:
        """The view, with every change that was committed before this call began."""
        view, revision = self._view, self._store.revision()
        if view.revision < revision:
            if not self._fetching.acquire(timeout=PATIENCE_SECONDS):  # One fetches for all.
                raise Unavailable("the store did not answer in time")
            try:
                if view.revision < revision:
                    self.caught_up(self._store.policy_since)
            finally:
                self._fetching.release()
        return view

    def caught_up(self, fetch: Callable[[int], tuple[list[Entry], int]]) -> View:
        entries, revision = fetch(self._view.revision)
        with self._updating:
            if self._view.revision < revision:
                self._view.apply(entries, revision)
        return self._view

    def reload(self, now: float) -> None:
        tokens, config = self.files.tokens, self.files.config
        with self._reloading:
            if config and config.reload():
                with self._updating:
                    self._view.set_config(config.contents)
            if tokens and tokens.reload():
                self._set_tokens(tokens.contents, now)

    def _set_tokens(self, tokens: dict[str, Token], now: float) -> None:
        with self._updating:
            self._view.set_file_tokens(tokens)
        for token_id in tokens:
            tenant = self._view.holders[token_id]
            for warning in tenant.warnings(tenant.tokens[token_id], now):
                log.warning("token %s of tenant %s: %s", token_id, tenant.name, warning)
