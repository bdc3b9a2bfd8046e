import json
from contextlib import contextmanager

import pytest

from authz.client import AsyncClient, AuthzMiddleware, Client
from tests.endings.tenant import SCOPES
from tests.support.asgi_servers import uvicorn_serving
from tests.support.servers import Server

# No circuit opens, so that one ending cannot affect the next.
CONFIG = """
[services.scrapling]
capabilities = ["scrape:web"]
hosts = ["example.com"]
[breakers]
failures = 1000
"""


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("endings")
    tokens, config = folder / "tokens.json", folder / "authz.toml"
    tokens.write_text(json.dumps({"tokens": {"brgw_demo": {"slug": "acme", "scopes": SCOPES}}}))
    config.write_text(CONFIG)
    with Server(folder, tokens=tokens, config=config, http=True) as server:
        yield server


@pytest.fixture(scope="package")
def operator(server):
    with Client(server.address) as client:
        yield client


@pytest.fixture(scope="package")
def guarded():
    """`guarded(app, server)` serves an application behind the middleware, on the same routes as
    the example proxies."""

    def identify(scope):
        return {"target": {"url": "https://example.com/"}} if scope["path"] == "/scrape" else {}

    @contextmanager
    def serve(app, server):
        routes = {
            "* /search": "search:web",
            "* /research": "search:perplexity",
            "* /research/": "search:perplexity",
            "* /scrape": "scrape:web",
        }
        client = AsyncClient(server.address)
        middleware = AuthzMiddleware(app, client=client, routes=routes, identify=identify)
        with uvicorn_serving(middleware) as running:
            yield f"127.0.0.1:{running.server_port}"

    return serve
