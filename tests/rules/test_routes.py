"""`[[routes]]`: what is refused when the file loads, and which route a request gets."""

import re
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from authz import InvalidArgument, Reason
from authz.guard.doors import EXT_PROC, Request
from authz.guard.guard import Guard
from authz.rules.guards.targets import judge
from authz.rules.policy.config import parse_config
from authz.rules.policy.route_table import Match
from authz.rules.policy.routes import Route
from authz.values.decision import Denial, Obligations, Target


def config(*routes, rest=""):
    return parse_config(
        f"routes = [{', '.join(f'{{{each}}}' for each in routes)}]\n{rest}".encode()
    )


LADDERS_AND_SERVICE = """
metered = {"a:b".ladder = ["brave"], "a:c".ladder = ["openai"]}
providers.openai.models.small.usd_per_million = {input = 1}
services.y = {}
"""
TABLE = config(
    'path = "/health", method = "GET", unguarded = true',
    'path = "/admin/*", capability = "admin"',
    'path = ["/search", "/search/"], method = ["GET", "POST"], capability = "search"',
    'path = "/caf%C3%A9", capability = "cafe"',
    'path = "/shop/*", host = "API.example.com.", capability = "api"',
    'path = "/shop/*", host = ["*.example.com", "[::1]"], capability = "subdomain"',
    'capability = "rest"',
).route_table


def found(path, method="GET", host="example.com", table=TABLE):
    match = table.find(host, method.split("+"), path)
    if isinstance(match, Denial):
        assert match.reason is Reason.ROUTE_UNMAPPED
        return None
    return match.route.capability or "unguarded"


@pytest.mark.parametrize(
    ("request_", "route"),
    [
        (["/health?next=/../admin"], "unguarded"),
        (["/health", "HEAD"], "unguarded"),
        (["/health", "POST"], "rest"),
        (["/health/x"], "rest"),
        (["/admin"], "admin"),
        (["/admin/"], "admin"),
        (["/admin/A%20b;v=1//100%25"], "admin"),
        (["/admin/why%3F/c%23"], "admin"),
        (["/administrator"], "rest"),
        (["/search/", "POST"], "search"),
        (["/search", "POST+GET"], "search"),
        (["/search", "PUT+POST"], None),
        (["/search", ""], None),
        (["/search", "get"], None),
        (["/admin", ""], "admin"),
        (["/caf%C3%A9"], "cafe"),
        (["/caf%c3%a9"], "cafe"),
        (["/shop", "GET", "Api.Example.com.:8443"], "api"),
        (["/shop", "GET", "a.b.example.com"], "subdomain"),
        (["/shop", "GET", "[::1]:80"], "subdomain"),
        (["/shop", "GET", "example.com"], "rest"),
        (["/shop", "GET", "notexample.com"], "rest"),
        (["/shop", "GET", "x.test,api.example.com"], None),
        (["/shop", "GET", ""], None),
        (["/admin", "GET", ""], "admin"),
        (["/"], "rest"),
        (["/.well-known/a..b/..."], "rest"),
    ],
    ids=str,
)
def test_the_first_match_wins(request_, route):
    assert found(*request_) == route


@pytest.mark.parametrize(
    "path",
    [
        *("", "*", "admin", "http://example.com/admin", "/admin#x", "/x/%00", "/x/%c0%ae%c0%ae/"),
        *("/x/../admin", "/./admin", "/x/%2e%2E/admin", "/x/.%2e", "/x/..;/admin", "/x/..%3bv/y"),
        *("/x/%252e%252e/admin", "/x%2fy", "/x%252Fy", "/x\\y", "/x%5Cy"),
        *("/x/%u002e%u002e/admin", "/%U0061dmin", "/%25u0061dmin", "/x/%20..%20/admin"),
        *("/admin%3F", "/admin%23x/y", "/health%3F", "/x/..%3F", "/x%3F/../admin", "/adm%C4%B1n"),
        "/health;%3F/x",
        *("/%61dmin", "/%2561dmin", "/%2525252561dmin", "//admin", "/;v/admin", "/admin;v=1/x"),
        *(
            "/ADMIN",
            "/admin%20",
            "/search//",
            "/health/",
            "/Health",
            "/health;x",
            "/" + "a" * 8192,
        ),
    ],
    ids=lambda path: path[:30],
)
def test_a_path_that_services_read_differently_matches_no_route(path):
    assert found(path) is None


@pytest.mark.parametrize(
    ("method", "path", "advice"),
    [
        ("PUT", "/a", "this PUT request; routes[0] matches but for the method"),
        ("SECRET", "/a", "this request; routes[0] matches but for the method"),
        ("GET", "/c", "this GET request; add one to the routes"),
        ("GET", "/a/", "spell it as /a, without the trailing slash"),
        ("GET", "/B/x", "spell it as /b/*"),
        ("GET", "//", "spell it as /, without the trailing slash"),
    ],
)
def test_a_denial_says_what_did_not_match(method, path, advice):
    table = config('method = "GET", path = ["/a", "/b/*", "/"], capability = "a"').route_table
    assert f"{advice}." in table.find("a.test", [method], path).message + "."


HABITS = (
    unquote,
    str.lower,
    lambda path: re.sub("//+", "/", path),
    lambda path: re.sub(";[^/]*", "", path),
    lambda path: path.rstrip("/") or "/",
    lambda path: path.partition("?")[0],
)
PIECES = ["/", "/", "admin", "ADMIN", "%61dmin", "health", "search", ";", "%3B", "%25", "2f", "x"]
PIECES += ["%3F"]


@given(st.lists(st.sampled_from(PIECES), max_size=6), st.lists(st.sampled_from(HABITS), max_size=3))
def test_no_service_reads_a_matched_path_as_another_routes(pieces, habits):
    path = seen = "/" + "".join(pieces)
    for habit in habits:
        seen = habit(seen)
    exact = {"/health": "unguarded", "/search": "search", "/search/": "search"}
    served = "admin" if f"{seen}/".startswith("/admin/") else exact.get(seen, "rest")
    assert found(path) in (None, served)


@pytest.mark.parametrize(
    ("pattern", "path", "parameters"),
    [
        ("/shops/{shop_id}/items/{item}", "/shops/7/items/a%20b", ["7", "a b"]),
        ("/teams/{field-team}", "/teams/Red", ["Red"]),
        ("/files/{name}.json", "/files/a.b.json", ["a.b"]),
        ("/diffs/{old}...{new}", "/diffs/v1.0...v2", ["v1.0", "v2"]),
        ("/models/{model}:run", "/models/small:run", ["small"]),
        ("/pages/{number:int}", "/pages/12", ["12"]),
        ("/blobs/{rest:path}", "/blobs/a/b", ["a/b"]),
        ("/ask/{question}", "/ask/why%3F", ["why?"]),
    ],
)
def test_a_path_has_parameters(pattern, path, parameters):
    table = config(f'path = "{pattern}", capability = "a"').route_table
    assert list(table.find("a.test", ["GET"], path).parameters.values()) == parameters


def test_a_fixed_query_narrows_a_route_but_never_chooses_a_laxer_one():
    beta = 'path = "/a?beta=true", capability = "a"'
    table = config(beta, "unguarded = true").route_table
    assert found("/a?n=1&beta=true", table=table) == "a"
    assert found("/a", table=table) is found("/a?beta=true&beta=no", table=table) is None
    assert found("/a", table=config(beta, 'path = "/a", capability = "a"').route_table) == "a"
    with pytest.raises(InvalidArgument, match="is unreachable"):
        config(beta, 'path = "/a", capability = "b"')


WITH_PARAMETERS = config(
    'path = "/ask/{question}", capability = "ask"',
    'path = "/files/{name}.json", capability = "file"',
    'path = "/repos/{repo}/keys", capability = "keys"',
    'path = "/pages/{number:int}", capability = "page"',
    'path = "/blobs/{rest:path}/raw", capability = "raw"',
    'path = "/repos/{repo}", capability = "repo", encoded_slashes = true',
    "unguarded = true",
).route_table


@pytest.mark.parametrize(
    ("path", "route"),
    [
        *((f"/ask/{each}", None) for each in ("%3Fwhy", "%23why", ";why", "%3Bwhy", "%20")),
        ("/ASK;v/%3Bwhy", None),
        ("/files/a%3F.json", None),
        ("/files/a;.json", None),
        ("/repos/a%3F/keys", None),
        ("/repos/a%2Fkeys", None),
        ("/repos/a%252FKEYS", None),
        ("/ask/a%2Fb", None),
        ("/pages/%D9%A1", None),
        ("/blobs//raw", "raw"),
        ("/repos/a%2Fb", "repo"),
        ("/ask/why%3F;%20not", "ask"),
        ("/other/%3F;%20", "unguarded"),
    ],
)
def test_no_value_of_a_parameter_leads_to_a_laxer_route(path, route):
    assert found(path, table=WITH_PARAMETERS) == route


VALUES = st.lists(st.sampled_from(["a", ";", "%3B", "%3F", "%23", "%20", "%2F"]), max_size=3)


@given(
    st.sampled_from(["/ask/{}", "/files/{}.json", "/repos/{}/keys", "/repos/{}keys"]),
    VALUES.map("".join),
    st.lists(st.sampled_from(HABITS), max_size=3),
)
def test_no_service_reads_a_parameter_as_a_guarded_routes(template, value, habits):
    path = seen = template.format(value)
    for habit in habits:
        seen = habit(seen)
    served = {"ask": "/ask/[^/]+", "file": r"/files/[^/]+\.json", "keys": "/repos/[^/]+/keys"}
    for route, pattern in served.items():
        if re.fullmatch(pattern, seen):
            assert found(path, table=WITH_PARAMETERS) in (None, route)


@pytest.mark.parametrize(
    ("route", "problem"),
    [
        ('path = "/a"', "routes[0].capability: is required"),
        ("unguarded = false", "routes[0].capability: is required"),
        ('unguarded = "true"', "routes[0].unguarded: must be true or false"),
        ('capability = ""', "routes[0].capability: must not be empty"),
        (
            'capability = "a", paht = "/a"',
            'routes[0].paht: is not a known key; did you mean "path"',
        ),
        ('capability = "a", role = "r"', "routes[0].role: needs a broker_id"),
        ('capability = "a", cost_usd = true', "routes[0].cost_usd: must be a number"),
        ('capability = "a", estimated_units = 1.5', "estimated_units: must be a whole number"),
        ('capability = "a", target = "Authorization"', "target: must not be a header that holds"),
        ('capability = "a", target = "x-url"', "routes[0]: needs a service that guards a"),
        ('capability = "network", target = "x-url"', "needs a service that guards network"),
        ('capability = "mcp:x"', "routes[0]: needs a service that guards mcp:x"),
        ('capability = "a:b", provider = "brav"', 'ladder of a:b; did you mean "brave"'),
        ('capability = "a:c"', "routes[0].model: is missing, and provider openai is priced by"),
        ('capability = "a:c", model = "smal"', 'routes[0].model: "smal" has no price'),
        ('capability = "a:c", model = "small"', "routes[0].estimated_units: is missing"),
        (
            'capability = "a:c", model = "small", estimated_units = "inptu:1"',
            "routes[0].estimated_units.inptu: has no price",
        ),
        ('capability = "mcp:y", target = "none"', "routes[0].target: is none, so the service"),
        ('capability = "a", path = "/{a}/{a}"', "a name of its own"),
        ('capability = "a", path = "/users/:id"', "routes[0].path: cannot have a parameter"),
        ('capability = "a", path = "/u/<int:id>"', 'write it as "/{id}" or "/{id:int}"'),
        ('capability = "a", method = "ANY"', 'write "*" for every method'),
        ('capability = "PUBLIC"', "write unguarded = true"),
        ("public = true", "write unguarded = true"),
        ("max_response_bytes = 1", "put it under [services.NAME]"),
        ('default_plan = "free"', "at the top of the file"),
        ('capability = "a", method = []', "routes[0].method: must not be empty"),
        ('capability = "a", method = ["GET", "post"]', "routes[0].method[1]: must be a method"),
        ('capability = "a", host = "a.test:80"', "routes[0].host: must be an ASCII host"),
        ('capability = "a", host = "a*.test"', "routes[0].host: must be an ASCII host"),
        (f'capability = "a", path = {["/a"] * 21}', "routes[0].path: has 21 items"),
        *(
            (f'capability = "a", path = "{path}"', "routes[0].path: must be a path")
            for path in ("a", "*", "/a*", "/*/a", "/a//b", "/a/..", "/a?b", "/{id", "/a;b")
        ),
    ],
)
def test_a_mistake_is_named(route, problem):
    with pytest.raises(InvalidArgument, match=re.escape(problem)):
        config(route, rest=LADDERS_AND_SERVICE)


@pytest.mark.parametrize(
    ("route", "rest"),
    [
        ('capability = "a", path = "/:w:/r/*"', ""),
        ('capability = "mcp:y", target = "none"', 'observe."mcp:y" = ["target"]'),
        ('capability = "a:c"', "providers.openai.enabled = false"),
        ('capability = "network", broker_id = "w", target = "json:url"', ""),
    ],
)
def test_an_odd_route_that_can_be_allowed_is_accepted(route, rest):
    assert config(route, rest=LADDERS_AND_SERVICE + rest).routes


def test_disabling_the_provider_of_a_routes_model_leaves_the_file_valid():
    providers = """
    metered."a:b".ladder = ["one", "other"]
    providers.one = {enabled = false, models.small.usd_per_million = {input = 1}}
    providers.other.models.large.usd_per_million = {input = 1}
    """
    route = 'capability = "a:b", model = "small", estimated_units = "input:1"'
    assert config(route, rest=providers).ladder("a:b", None).enabled == ("other",)


@pytest.mark.parametrize("price", ["cost_usd = 1", 'model = "small", estimated_units = "input:1"'])
def test_a_route_is_priced_by_its_cost_or_its_model(price):
    assert config(f'capability = "a:c", {price}', rest=LADDERS_AND_SERVICE).routes


@pytest.mark.parametrize(
    ("wider", "narrower"),
    [
        ('path = "/*"', 'path = "/a/*"'),
        ('path = "/a/*"', 'path = "/A"'),
        ('method = "GET"', 'method = "HEAD"'),
        ('method = "*"', 'method = ["GET", "POST"]'),
        ('host = "*.test"', 'host = "*.a.test"'),
        ('host = "*"', 'host = "a.test"'),
    ],
)
def test_an_unreachable_route_is_refused(wider, narrower):
    routes = [f'{wider}, capability = "a"', f'{narrower}, capability = "b"']
    with pytest.raises(InvalidArgument, match=r"routes\[1\]: is unreachable.* routes\[0\]"):
        config(*routes)
    assert len(config(*reversed(routes)).routes) == 2


def test_several_routes_together_can_make_one_unreachable():
    methods = '"PUT"', '"POST"', '["POST", "PUT"]'
    with pytest.raises(InvalidArgument, match=r"routes\[0\] and routes\[1\]"):
        config(*(f'method = {each}, capability = "a{at}"' for at, each in enumerate(methods)))


@pytest.mark.parametrize(
    ("key", "typed", "text"),
    [
        ("cost_usd", "0.25", "0.25"),
        ("estimated_units", "4900", "4900"),
        ("estimated_units", "{input = 900, output = 4000}", "input:900, output: 4000"),
    ],
)
def test_a_typed_setting_means_what_a_proxys_text_does(key, typed, text):
    (listed,) = config(f'capability = "a:b", {key} = {typed}').routes
    sent = Route.of_proxy({"capability": "a:b", key: text})
    assert listed.check_fields == sent.check_fields != {"capability": "a:b"}


def test_a_proxy_cannot_call_its_route_unguarded():
    with pytest.raises(InvalidArgument, match="unguarded: belongs in"):
        Route.of_proxy({"capability": "a:b", "unguarded": "true"})


def test_a_table_of_routes_is_told_to_be_a_list():
    with pytest.raises(InvalidArgument, match=re.escape("write [[routes]]")):
        parse_config(b'[routes]\ncapability = "a"')


@pytest.mark.parametrize(("listed", "warnings"), [("", 1), (', capabilities = ["notes:read"]', 0)])
def test_a_service_that_misses_its_namesake_is_warned_of(listed, warnings):
    service = f"services.notes = {{max_response_bytes = 1{listed}}}"
    assert len(config('capability = "notes:read"', rest=service).unenforced) == warnings


@pytest.mark.parametrize(
    ("service", "allowed"),
    [
        ("require_url = false", True),
        ("require_url = false, hosts = []", False),
        ("require_url = true", False),
    ],
)
def test_a_proxy_sends_no_url_to_a_service_that_only_caps(service, allowed):
    loaded = config(
        'capability = "http:big"', rest=f"services.big = {{max_response_bytes = 9, {service}}}"
    )
    request = Request("req", "GET", "http", "a.test", "/", {})
    guard = Guard(
        EXT_PROC, request, Match(loaded.routes[0], {}), expects_url=loaded.expects_url("http:big")
    )
    verdict = judge(
        Target(url=guard.check()["target"]["url"]), "", loaded.services["big"], "http:big"
    )
    assert (verdict == Obligations(max_response_bytes=9)) == allowed
