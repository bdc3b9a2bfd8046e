"""Keeps the view current: with the store before every use, and with the files as they change."""

import logging
import threading
from collections.abc import Callable

from authz.config import Config, parse_config
from authz.errors import Unavailable
from authz.files import FilePath, WatchedFile
from authz.policy import Mark, News
from authz.store import Store
from authz.store.grouping import PATIENCE_SECONDS, TOO_SLOW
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
        self._fetches_begun = self._fetches_done = 0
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
        if self._store.stamp() != self._view.mark.stamp:
            begun = self._fetches_begun
            if not self._fetching.acquire(timeout=PATIENCE_SECONDS):
                raise Unavailable(TOO_SLOW)
            try:
                if self._fetches_done <= begun:  # One that began after this call serves it too.
                    self._fetches_begun += 1
                    self.caught_up(self._store.news_since)
                    self._fetches_done = self._fetches_begun
            finally:
                self._fetching.release()
        return self._view

    def caught_up(self, fetch: Callable[[Mark], News]) -> View:
        while True:
            view = self._view
            news = fetch(view.mark)
            with self._updating:
                if view is not self._view:
                    continue  # Another thread has found the store rewound.
                if news.rewound:
                    log.error("the store has gone back in time, to revision %d", news.mark.revision)
                    view = view.afresh()
                if view.mark.revision < news.mark.revision:
                    view.apply(news.entries, news.mark)
                self._view = view
                return view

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
