"""Refusing, stale prompts, the list of brokers and the audit trail's filters."""

import html
import re

import pytest

from authz import Reason
from authz_server.operating.text import escaped

from .forms import fields_of, submit

REFUSE = "/console/consent?broker=w&answer=refuse&capabilities=network"
APPROVE = "/console/consent?broker=w&answer=approve&capabilities=network"
NETWORK = {"capabilities": ["network"]}


def words(reply):
    return " ".join(html.unescape(re.sub("<.*?>", " ", reply.text)).split())


@pytest.fixture
def http(browse):
    return browse("bridge")


@pytest.fixture
def holders(library):
    """The clusters in which w has the network. Only another broker has named "asia"."""
    library.register(broker_id="other", cluster="asia", manifest={})
    library.register(broker_id="w", manifest=NETWORK, approve=["network"])
    library.consent(broker_id="w", cluster="europe", capabilities=["network"], approved=True)
    return lambda: [
        cluster
        for cluster in ("default", "europe")
        if library.check(broker_id="w", capability="network", cluster=cluster)
    ]


def test_a_refusal_goes_to_a_listed_cluster_or_everywhere(http, library, holders):
    choices = re.findall('name="where" value="(.*?)"', http.get(REFUSE).text)
    assert choices == ["in:asia", "in:default", "in:europe", "everywhere"]
    assert "cluster=europe" in submit(http, REFUSE, where="in:europe").headers["location"]
    assert holders() == ["default"]
    assert submit(http, REFUSE, where="everywhere").status_code == 303
    assert holders() == []
    later = library.check(broker_id="w", capability="network", cluster="new")
    assert later.reason is Reason.CONSENT_REFUSED


@pytest.mark.parametrize(
    ("page", "field"),
    [
        (REFUSE, {"where": "in:eurpoe"}),
        (REFUSE, {"cluster": "eurpoe"}),
        (APPROVE, {"cluster": "eurpoe"}),
    ],
)
def test_a_mistyped_cluster_is_not_created(http, library, holders, page, field):
    reply = submit(http, page, **field)
    assert (reply.status_code, "did you mean" in reply.text) == (404, True)
    assert library.get_broker(broker_id="w").clusters == ("default", "europe")


@pytest.mark.parametrize("name", ["settle.trigger", "storage"])
def test_a_covered_or_default_name_has_a_button_that_refuses_it(http, library, name):
    library.register(broker_id="w", manifest={"capabilities": ["ledger"]}, approve=["ledger"])
    assert library.check(broker_id="w", capability=name)
    for verb in ("Refuse", "Allow"):
        page = http.get("/console/broker?broker=w").text
        (button,) = re.findall(f'href="([^"]*)" aria-label="{verb} {name}"', page)
        assert submit(http, html.unescape(button)).status_code == 303
        assert bool(library.check(broker_id="w", capability=name)) == (verb == "Allow")


def test_a_stale_prompt_lifts_no_refusal_and_says_why(http, library):
    library.register(broker_id="w", manifest=NETWORK)
    form = fields_of(http.get(APPROVE))
    library.consent(broker_id="w", capabilities=["network"], approved=False, actor="ada")
    reply = http.post("/console/consent", data=form)
    assert (reply.status_code, "ada refused network" in reply.text) == (409, True)
    assert not library.check(broker_id="w", capability="network")
    assert "lifts that refusal" in reply.text
    assert http.post("/console/consent", data=fields_of(reply)).status_code == 303


@pytest.mark.parametrize("is_given_up", [True, False])
def test_it_covers_only_what_the_approval_would_grant(http, library, is_given_up):
    given_up = {"permissions": {"settle.trigger": False}} if is_given_up else {}
    library.register(
        broker_id="w",
        manifest={"capabilities": ["ledger"]} | given_up,
        refuse=[] if is_given_up else ["settle.trigger"],
    )
    for page in ("broker?broker=w", "consent?broker=w&answer=approve&capabilities=ledger"):
        assert "It covers guild.tokens.write." in words(http.get(f"/console/{page}"))


def test_the_list_shows_the_worst_of_many_clusters_first(http, library):
    for cluster in "abcdez":
        library.register(broker_id="w", cluster=cluster, manifest=NETWORK, approve=["network"])
    library.register(broker_id="w", cluster="z", manifest={"capabilities": ["ledger"]})
    listed = words(http.get("/console/brokers"))
    assert "w z drifted a active b active c active and 2 more, none worse" in listed


def test_the_audit_trail_finds_an_approval_behind_many_later_changes(http, library):
    library.register(broker_id="w", manifest=NETWORK, approve=["network"], actor="ada")
    for number in range(55):
        library.update_tenant(tenant=f"t{number}", plan="free", actor="bob")
    day = library.list_changes().items[0].changed_at.date()
    found = words(http.get(f"/console/audit?broker=w&tenant=&actor=ada&from={day}&to={day}"))
    assert "consent approved w in default: network; hosts none -> every public host ada" in found
    for query in ("broker=w&actor=bob", "tenant=w", "to=2001-01-01", "from=9999-12-31"):
        assert "No change matches" in http.get(f"/console/audit?{query}").text
    assert http.get("/console/audit?from=yesterday").status_code == 400


def test_a_broker_is_found_by_its_name(http, library):
    name = "Погода\u3000天気 می\u200cخواهم"  # noqa: RUF001
    library.register(broker_id="w", cluster="eu", manifest={"name": name})
    library.register(broker_id="other", manifest={})
    found = http.get("/console/brokers", params={"search": "ПОГОДА"}).text
    assert (name in found, "broker=other" in found) == (True, False)


@pytest.mark.parametrize(
    "text",
    ["é\u202eé", "é\u200fé", "é\u2066é", "a\u200db", "é\u200c", "\u3000é", "é\x1bé", "é\u2028é"],
)
def test_control_direction_and_stray_invisible_characters_stay_escaped(text):
    assert escaped(text).isprintable()
    assert escaped(text).count("é") == text.count("é")


def test_the_prompt_shows_wider_roles_and_hosts(http, library):
    library.register(broker_id="w", manifest=NETWORK | {"hosts": ["a.test"]}, approve=["network"])
    wider = {"hosts": ["a.test", "b.test"], "role_defs": {"guest": {"caps": ["room.delete"]}}}
    library.register(broker_id="w", manifest=NETWORK | wider)
    prompt = words(http.get("/console/consent?broker=w&answer=approve"))
    assert "widens the network to b.test" in prompt
    assert "widens the role guest with room.delete" in prompt


def test_a_covered_capability_says_when_its_parent_is_refused(http, library):
    library.register(broker_id="w", manifest={"capabilities": ["guild"]})
    assert "comes with guild Refuse" in words(http.get("/console/broker?broker=w"))
    library.consent(broker_id="w", capabilities=["guild"], approved=False)
    assert "comes with guild (refused)" in words(http.get("/console/broker?broker=w"))


def test_the_audit_trail_says_who_opened_which_hosts_and_roles(library, browse):
    narrow = {"capabilities": ["network", "scheduler"], "hosts": ["a.example.com"]}
    library.register(broker_id="w", manifest=narrow, approve=["network"], actor="ada")
    wide = {"capabilities": narrow["capabilities"], "role_defs": {"guest": {"caps": ["*"]}}}
    library.register(broker_id="w", manifest=wide, actor="updater")
    library.consent(broker_id="w", capabilities=["scheduler"], approved=True, actor="bob")
    library.register(broker_id="w", manifest=narrow, approve=["network"], actor="eve")

    def done_by(actor):
        return words(browse("admin").get(f"/console/audit?broker=w&actor={actor}"))

    assert "w in default: network; hosts none -> a.example.com" in done_by("ada")
    assert "hosts a.example.com -> every public host" in done_by("updater")
    assert "scheduler; role guest gains *; hosts none -> every public host" in done_by("bob")
    assert "default: network; hosts every public host -> a.example.com" in done_by("eve")
