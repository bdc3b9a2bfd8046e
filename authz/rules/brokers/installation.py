"""One broker across clusters: which manifest and which grant apply where."""

from authz.rules.brokers.catalog import Catalog
from authz.rules.brokers.consent import Grant, Standing
from authz.rules.brokers.manifest import Manifest

DEFAULT_CLUSTER = "default"
# Not a legal name, so it can key the manifest of every cluster that has none of its own.
SHARED = ""


class Installation:
    """Never changed once others can see it, so that what it remembers cannot go stale."""

    __slots__ = ("_catalog", "_standings", "grants", "manifests")

    def __init__(
        self, manifests: dict[str, Manifest], grants: dict[str, Grant], catalog: Catalog
    ) -> None:
        self.manifests, self.grants, self._catalog = manifests, grants, catalog
        self._standings: dict[str, Standing] = {}

    def standing(self, cluster: str | None) -> Standing | None:
        cluster = cluster or DEFAULT_CLUSTER
        if cluster not in self.grants and cluster not in self.manifests:
            cluster = SHARED  # All unknown clusters are alike, and must not grow the memo.
        standing = self._standings.get(cluster)
        if standing is None:
            manifest = self.manifests.get(cluster) or self.manifests.get(SHARED)
            if manifest is None:
                return None
            standing = Standing(manifest, self.grants.get(cluster, Grant()), self._catalog)
            self._standings[cluster] = standing
        return standing
