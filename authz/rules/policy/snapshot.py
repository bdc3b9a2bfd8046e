"""The policy in memory, which is all that a decision reads.

Checks read it with no lock while one thread at a time updates it. An update builds a new
Installation or Tenant and swaps it in whole, so a reader sees each before or after, never between.
"""

from collections import defaultdict
from collections.abc import Iterable

from authz.rules.brokers.consent import Grant, Standing
from authz.rules.brokers.installation import Installation
from authz.rules.brokers.manifest import Manifest
from authz.rules.policy.config import Config
from authz.rules.policy.entries import Entry, Position
from authz.rules.policy.verdict_cache import VerdictCache
from authz.rules.tenants.tokens import Tenant, Token, token_id_of


class Snapshot:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.position = Position()
        # Replaced after each change. A Check takes it first, so keeps nothing old in a new one.
        self.verdicts = VerdictCache()
        self.brokers: dict[str, Installation] = {}
        self.tenants: dict[str, Tenant] = {}
        self.tenants_by_token: dict[str, Tenant] = {}  # by token id
        self._stored_tokens: dict[str, Token] = {}
        self._file_tokens: dict[str, Token] = {}

    def standing(self, broker_id: str, cluster: str | None) -> Standing | None:
        installation = self.brokers.get(broker_id)
        return installation.standing(cluster) if installation else None

    def find_token(self, digest: str) -> tuple[Tenant, Token] | None:
        token_id = token_id_of(digest)
        tenant = self.tenants_by_token.get(token_id)
        if tenant is None or (token := tenant.tokens[token_id]).digest != digest:
            return None
        return tenant, token

    def apply(self, entries: Iterable[Entry], position: Position) -> None:
        """Take in what the store has gained, which brings the snapshot up to `position`."""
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
            self.verdicts = VerdictCache()
        self.position = position  # Last: whoever sees it may rely on the rest.

    def afresh(self) -> "Snapshot":
        """A snapshot of the same files, and of nothing stored."""
        snapshot = Snapshot(self.config)
        snapshot.set_file_tokens(self._file_tokens)
        return snapshot

    def set_file_tokens(self, tokens: dict[str, Token]) -> None:
        before, self._file_tokens = self._file_tokens, tokens
        self._regroup([key for key in before | tokens if before.get(key) != tokens.get(key)])

    def set_config(self, config: Config) -> None:
        self.config = config
        self.brokers = {name: self._copy_of(name) for name in self.brokers}
        self.verdicts = VerdictCache()

    def _copy_of(self, broker_id: str) -> Installation:
        current = self.brokers.get(broker_id)
        manifests, grants = (current.manifests, current.grants) if current else ({}, {})
        return Installation(dict(manifests), dict(grants), self.config.catalog)

    def _regroup(self, token_ids: list[str]) -> None:
        """Rebuild the tenants that held these tokens, or now hold them."""
        changes: dict[str, dict[str, Token | None]] = defaultdict(dict)
        gone = []
        for token_id in token_ids:
            if holder := self.tenants_by_token.get(token_id):
                changes[holder.name][token_id] = None
            # The store wins, which is how a revocation outlives every version of the file.
            if token := self._stored_tokens.get(token_id) or self._file_tokens.get(token_id):
                changes[token.tenant][token_id] = token
            else:
                gone.append(token_id)
        for token_id in gone:
            del self.tenants_by_token[token_id]
        for name, changed in changes.items():
            merged = {**self.tenants[name].tokens, **changed} if name in self.tenants else changed
            tenant = Tenant(name, {key: token for key, token in merged.items() if token})
            self.tenants_by_token.update(dict.fromkeys(tenant.tokens, tenant))
            if tenant.tokens:
                self.tenants[name] = tenant
            else:
                del self.tenants[name]
