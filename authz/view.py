"""The policy in memory, which is all that a decision reads.

Checks read it with no lock while one thread at a time updates it. An update builds a new
Installation or Tenant and swaps it in whole, so a reader sees each before or after, never between.
"""

from collections import defaultdict
from collections.abc import Iterable

from authz.brokers.consent import Grant, Standing
from authz.brokers.installation import Installation
from authz.brokers.manifest import Manifest
from authz.config import Config
from authz.policy import Entry, Mark
from authz.recall import Verdicts
from authz.tenants.tokens import Tenant, Token, token_id_of


class View:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.mark = Mark()
        # Replaced after each change. A Check takes it first, so keeps nothing old in a new one.
        self.verdicts = Verdicts()
        self.brokers: dict[str, Installation] = {}
        self.tenants: dict[str, Tenant] = {}
        self.holders: dict[str, Tenant] = {}  # by token id
        self._stored_tokens: dict[str, Token] = {}
        self._file_tokens: dict[str, Token] = {}

    def standing(self, broker_id: str, cluster: str | None) -> Standing | None:
        installation = self.brokers.get(broker_id)
        return installation.standing(cluster) if installation else None

    def find_token(self, digest: str) -> tuple[Tenant, Token] | None:
        token_id = token_id_of(digest)
        tenant = self.holders.get(token_id)
        if tenant is None or (token := tenant.tokens[token_id]).digest != digest:
            return None
        return tenant, token

    def apply(self, entries: Iterable[Entry], mark: Mark) -> None:
        """Take in what the store has gained, which brings the view up to `mark`."""
        brokers: dict[str, Installation] = {}
        token_ids = []
        for kind, name, cluster, document in entries:
            if isinstance(document, Token):
                self._stored_tokens[name] = document
                token_ids.append(name)
                continue
            if name not in brokers:
                brokers[name] = self._copy_of(name)
            if isinstance(document, Manifest):
                brokers[name].manifests[cluster] = document
            elif isinstance(document, Grant):
                brokers[name].grants[cluster] = document
            elif kind == "manifest":
                brokers[name].manifests.pop(cluster, None)
            else:
                brokers[name].grants.pop(cluster, None)
        for name, installation in brokers.items():
            if installation.manifests or installation.grants:
                self.brokers[name] = installation
            else:
                self.brokers.pop(name, None)
        self._regroup(token_ids)
        if brokers:
            self.verdicts = Verdicts()
        self.mark = mark  # Last: whoever sees it may rely on the rest.

    def afresh(self) -> "View":
        """A view of the same files, and of nothing stored."""
        view = View(self.config)
        view.set_file_tokens(self._file_tokens)
        return view

    def set_file_tokens(self, tokens: dict[str, Token]) -> None:
        before, self._file_tokens = self._file_tokens, tokens
        self._regroup([key for key in before | tokens if before.get(key) != tokens.get(key)])

    def set_config(self, config: Config) -> None:
        self.config = config
        self.brokers = {name: self._copy_of(name) for name in self.brokers}
        self.verdicts = Verdicts()

    def _copy_of(self, broker_id: str) -> Installation:
        current = self.brokers.get(broker_id)
        manifests, grants = (current.manifests, current.grants) if current else ({}, {})
        return Installation(dict(manifests), dict(grants), self.config.catalog)

    def _regroup(self, token_ids: list[str]) -> None:
        """Rebuild the tenants that held these tokens, or now hold them."""
        changes: dict[str, dict[str, Token | None]] = defaultdict(dict)
        gone = []
        for token_id in token_ids:
            if holder := self.holders.get(token_id):
                changes[holder.name][token_id] = None
            # The store wins, which is how a revocation outlives every version of the file.
            if token := self._stored_tokens.get(token_id) or self._file_tokens.get(token_id):
                changes[token.tenant][token_id] = token
            else:
                gone.append(token_id)
        for token_id in gone:
            del self.holders[token_id]
        for name, changed in changes.items():
            merged = {**self.tenants[name].tokens, **changed} if name in self.tenants else changed
            tenant = Tenant(name, {key: token for key, token in merged.items() if token})
            self.holders.update(dict.fromkeys(tenant.tokens, tenant))
            if tenant.tokens:
                self.tenants[name] = tenant
            else:
                del self.tenants[name]
