"""One broker across clusters: which manifest and which grant apply where."""

from authz.rules.brokers.catalog import Catalog
from authz.rules.brokers.consent import Grant, Standing
from authz.rules.brokers.manifest import Manifest

DEFAULT_CLUSTER = "default"
# The key of the manifest that serves every cluster without its own. No cluster can have this name.
SHARED = ""


class Installation:
    """A snapshot replaces an Installation instead of changing it, so its cache cannot go stale."""

    __slots__ = ("_catalog", "_standings", "grants", "manifests")

    def __init__(
        self, manifests: dict[str, Manifest], grants: dict[str, Grant], catalog: Catalog
    ) -> None:
        self.manifests, self.grants, self._catalog = manifests, grants, catalog
        self._standings: dict[str, Standing] = {}

    def standing(self, cluster: str | None) -> Standing | None:
        cluster = cluster or DEFAULT_CLUSTER
        if cluster not in self.grants and cluster not in self.manifests:
            cluster = (
                SHARED  # Unknown clusters share one entry, so that they cannot grow the cache.
            )
        standing = self._standings.get(cluster)
        if standing is None:
            manifest = self.manifests.get(cluster) or self.manifests.get(SHARED)
            if manifest is None:
                return None
            standing = Standing(manifest, self.grants.get(cluster, Grant()), self._catalog)
            self._standings[cluster] = standing
        return standing
