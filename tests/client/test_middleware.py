import asyncio
import json
import os
import subprocess
import sys
from contextvars import ContextVar

import pytest
from starlette.responses import PlainTextResponse

from authz import InvalidArgument, UsageStatus
from authz.client import PUBLIC, AsyncClient, AuthzMiddleware
from tests.support.embedded import Embedded
from tests.support.programs import EXAMPLES, eventually, free_port, is_listening
from tests.support.proxies import http_client

ACME = {"authorization": "Bearer brgw_demo", "x-blackrack-gateway": "acme"}
JSON = {"content-type": "application/json"}
ROUTES = {
    "GET /open": PUBLIC,
    "GET /brokers/{broker_id}/rooms": "rooms.read",
    "GET /brokers/{broker_id}/own": {"capability": "theme", "as_broker": True},
    "POST /brokers/{broker_id}/fetch": {"capability": "network", "target": "json:url"},
    "GET /nested/{broker_id:path}/go": "search:web",
    "GET /notes/{id:int}": PUBLIC,
    "GET /theme": "theme",
    "POST /scrape": "scrape:web",
    "POST /speak": "tts:speak",
    "* /mcp": {"capability": "search:web", "protocol": "mcp"},
    "* /audio/{name:path}": "audio:transcribe",
}


@pytest.fixture
def server(db):
    with Embedded(db, tokens=EXAMPLES / "tokens.json", config=EXAMPLES / "authz.toml") as server:
        server.authority.register(broker_id="b", manifest={})
        yield server


def through(server, request, chunks=(b"",), kind="http", headers=ACME, **options):
    """The status of a request, and its reason or else the body that the application read."""
    sent, (method, path) = [], request.split(" ")
    unread = [{"type": "http.request", "body": chunk, "more_body": True} for chunk in chunks]
    unread[-1]["more_body"] = False
    if chunks[-1] is None:
        unread[-1] = {"type": "http.disconnect"}

    async def echo(scope, receive, send):
        body = (await receive())["body"]
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": body})

    async def receive():
        return unread.pop(0)

    async def send(message):
        sent.append(message)

    async def run():
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        scope = {"type": kind, "method": method, "path": path, "query_string": b""}
        async with AsyncClient(server.address) as client:
            guarded = AuthzMiddleware(echo, client=client, routes=ROUTES, **options)
            await guarded(scope | {"headers": pairs}, receive, send)

    asyncio.run(run())
    if kind == "websocket":
        return sent
    status, body = sent[0]["status"], sent[1]["body"]
    if status == 200:
        return status, body
    told = json.loads(body)
    return status, (told["error"]["data"] if "error" in told else told)["reason"].removeprefix(
        "REASON_"
    )


@pytest.mark.parametrize(
    ("request_line", "outcome"),
    [
        ("GET /open", (200, b"")),
        ("HEAD /brokers/b/rooms", (200, b"")),
        ("GET /brokers/stranger/rooms", (403, "BROKER_UNKNOWN")),
        ("GET /theme", (403, "SCOPE_MISSING")),
        ("POST /open", (403, "ROUTE_UNMAPPED")),
        ("GET /open/", (403, "ROUTE_UNMAPPED")),
        ("GET /brokers/b/x/rooms", (403, "ROUTE_UNMAPPED")),
        ("GET /notes/12", (200, b"")),
        ("GET /notes/secret", (403, "ROUTE_UNMAPPED")),
        ("PUT /audio/a\n", (403, "ROUTE_UNMAPPED")),
        ("GET /nested//go", (403, "INVALID_ARGUMENT")),
        ("PUT /audio/a/4111111111111111", (403, "PAYMENT_DATA")),
    ],
)
def test_routes(server, request_line, outcome):
    assert through(server, request_line) == outcome


def test_a_body_is_scanned_and_still_reaches_the_application(server):
    assert through(server, "POST /speak", [b"hel", b"lo"]) == (200, b"hello")
    assert through(server, "POST /speak", [b"4111 1111", b" 1111 1111"]) == (403, "PAYMENT_DATA")
    assert through(server, "POST /speak", [b"a" * 2**22] * 3) == (413, "REQUEST_TOO_LARGE")
    assert through(server, "PUT /audio/a", [b"\xff"]) == (403, "BODY_UNREADABLE")
    ignored = {"ignore_bodies": ["* /audio/{name:path}"]}
    assert through(server, "PUT /audio/a", [b"\xff"], **ignored) == (200, b"\xff")


@pytest.mark.parametrize("facts", [{"role": None}, {"role": ""}, {"broker_id": "another"}])
def test_an_identity_that_is_missing_or_at_odds_with_the_path_is_denied(server, facts):
    outcome = through(server, "GET /brokers/b/rooms", identify=lambda _: facts)
    assert outcome == (403, "INVALID_ARGUMENT")


def test_a_guarded_target_gets_the_requests_origin(server):
    def scrape(origin):
        facts = {"target": {"url": "https://example.com/"}}
        headers = ACME | {"origin": origin}
        return through(server, "POST /scrape", headers=headers, identify=lambda _: facts)

    assert scrape("https://app.example.com") == (200, b"")
    assert scrape("https://example.org") == (403, "ORIGIN_NOT_ALLOWED")


def test_a_tenant_that_hangs_up_is_not_the_providers_failure(server):
    with pytest.raises(KeyError):
        through(server, "POST /speak", [None], ignore_bodies=["POST /speak"])
    (event,) = server.authority.list_usage_events()
    assert (event.reported, event.status) == (True, UsageStatus.UNSPECIFIED)


def test_what_is_refused_with_no_check_is_in_the_bridges_log(server, caplog):
    through(server, "GET /nowhere", headers={"x-blackrack-request-id": "mine"})
    assert "request mine was refused: REASON_ROUTE_UNMAPPED" in caplog.text
    assert "add one to the routes" in caplog.text


def test_an_unmapped_websocket_is_closed(server):
    assert through(server, "GET /ws", kind="websocket")[0]["type"] == "websocket.close"


def test_an_mcp_route_lets_no_unread_message_through(server):
    assert through(server, "GET /mcp") == (200, b"")
    assert through(server, "GET /mcp", kind="websocket")[0]["type"] == "websocket.close"
    ping, headers = b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}', ACME | JSON
    assert through(server, "POST /mcp", [ping], headers=headers) == (200, ping)


def test_with_the_authority_away_only_public_routes_work(server):
    server.close()
    assert through(server, "GET /brokers/b/rooms") == (503, "UNAVAILABLE")
    assert through(server, "GET /open") == (200, b"")


@pytest.mark.parametrize(
    "routes",
    [
        {"/rooms": "theme"},
        {"GET /{id:real}": "theme"},
        {"GET /{id}/{id}": "theme"},
        {"GET /{2nd}": "theme"},
        {"GET /": None},
    ],
)
def test_a_malformed_route_is_refused_at_start(routes):
    with pytest.raises(InvalidArgument):
        AuthzMiddleware(None, client=None, routes=routes)


def test_the_example_bridge_installs_takes_consent_and_guards(server):
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        f"--app-dir={EXAMPLES}",
        f"--port={port}",
        "bridge:app",
    ]
    process = subprocess.Popen(command, env=os.environ | {"AUTHZ_SERVER": server.address})
    try:
        eventually(lambda: is_listening(port))
        with http_client(f"http://127.0.0.1:{port}/brokers", headers={"x-role": "owner"}) as http:
            wanted = ["rooms.write", "search:web"]
            prompt = http.put("/hello", json={"capabilities": wanted}).json()
            unseen = http.put("/hello?approve=rooms.write", json={"capabilities": wanted})
            assert unseen.status_code == http.post("/hello/consent", json=[]).status_code == 400
            assert http.post("/hello/rooms", json={}).json()["reason"] == "REASON_CONSENT_REQUIRED"
            answer = {
                "capabilities": wanted,
                "approved": True,
                "capability_hash": prompt["capability_hash"],
            }
            assert http.post("/hello/consent", json=answer).is_success
            assert http.post("/hello/rooms", json={}).status_code == 201
            assert http.post("/hello/rooms", content=b"{").status_code == 400
            del http.headers["x-role"]
            assert http.post("/hello/rooms", json={}).status_code == 403
            http.headers["x-role"] = "owner"
            assert http.get("/hello/search?q=a+b").status_code == 401
            assert http.get("/hello/search?q=a+b", headers=ACME).json()["tenant"] == "acme"
        eventually(lambda: [event.units for event in server.authority.list_usage_events()] == [2])
    finally:
        process.terminate()
        process.wait()


def test_a_broker_with_roles_needs_a_role_or_a_route_of_its_own(server):
    roles = {"reader": {"caps": ["rooms.read"]}}
    server.authority.register(broker_id="club", manifest={"role_defs": roles})
    rooms = "GET /brokers/club/rooms"
    assert through(server, rooms) == (403, "ROLE_MISSING")
    assert through(server, rooms, identify=lambda _: {"role": None}) == (403, "INVALID_ARGUMENT")
    assert through(server, rooms, identify=lambda _: {"role": "reader"})[0] == 200
    assert through(server, "GET /brokers/club/own")[0] == 200


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        (b'{"url": "https://a.example.com/"}', 200),
        (b'{"url": "https://b.example.com/"}', "HOST_NOT_ALLOWED"),
        (b'{"url": "https://a.example.com/", "url": "https://b.example.com/"}', "HOST_NOT_ALLOWED"),
        (b"{}", "TARGET_MISSING"),
    ],
)
def test_a_manifests_hosts_guard_a_route_with_no_service(server, body, outcome):
    manifest = {"capabilities": ["network"], "hosts": ["a.example.com"]}
    server.authority.register(broker_id="w", manifest=manifest, approve=["network"])
    status, answer = through(server, "POST /brokers/w/fetch", [body], headers=JSON)
    assert (status, answer) == ((200, body) if outcome == 200 else (403, outcome))
    if outcome == 200:
        from_a_page = JSON | {"origin": "https://app.example.com"}
        denied = through(server, "POST /brokers/w/fetch", [body], headers=from_a_page)
        assert denied == (403, "ORIGIN_NOT_ALLOWED")


def test_ignore_bodies_is_refused_with_a_file_of_routes():
    with pytest.raises(InvalidArgument, match="ignore_bodies"):
        AuthzMiddleware(None, client=None, routes=EXAMPLES / "authz.toml", ignore_bodies=["* /a"])


def served(server, app, routes, seen=lambda: None, **scope):
    """The status of a tenant's request, and what an outer middleware has then `seen`."""
    sent = []

    async def send(message):
        sent.append(message)

    async def run():
        pairs = [(name.encode(), value.encode()) for name, value in ACME.items()]
        async with AsyncClient(server.address) as client:
            guarded = AuthzMiddleware(app, client=client, routes=routes, ignore_bodies=routes)
            await guarded({"type": "http", "headers": pairs} | scope, asyncio.Event().wait, send)
        return sent[0]["status"], seen()

    return asyncio.run(run())


@pytest.mark.parametrize("sent", [b"/api/theme", b"/%61pi/theme", None])
def test_a_mounted_application_is_guarded_however_its_root_is_spelt(server, sent):
    routes = {"GET /theme": "theme", "GET /{rest:path}": PUBLIC}
    place = {"path": "/api/theme", "root_path": "/api", "raw_path": sent}
    assert served(server, PlainTextResponse(""), routes, **place)[0] == 403


def test_an_outer_middleware_sees_the_context_variables_that_a_handler_sets(server):
    user = ContextVar("user")

    async def app(*arguments):
        user.set("ada")
        await PlainTextResponse("")(*arguments)

    assert served(server, app, {"GET /a": "search:web"}, user.get, path="/a") == (200, "ada")
