"""The list of tenants, and what a tenant's page shows and does."""

import html
import re

import pytest

from authz import UsageStatus
from tests.support.pruning import fold

from .forms import fields_of, submit

ACME = "/console/tenant?tenant=acme"


def listed(http, address):
    """Each row's tenant and whether it has a badge, through every page."""
    rows = []
    while address:
        text = http.get(address).text
        found = re.findall(r'<td><a href="/console/tenant\?tenant=(.*?)">(.*?)</td>', text)
        rows += [(name, "badge" in rest) for name, rest in found]
        following = re.search('rel="next" href="(.*?)"', text)
        address = following and html.unescape(following[1])
    return rows


def notice(reply):
    found = re.search('role="status">(.*?)</p>', reply.text)
    return found and html.unescape(found[1])


def test_the_list_filters_and_orders_by_blocked_across_pages(server, library, browse):
    fine = [f"fine-{n:03}" for n in range(105)]
    for name in fine:
        library.issue_token(tenant=name, scopes=["a:b"])
    tokenless = [f"none-{n:02}" for n in range(50)]
    for name in tokenless:
        library.update_tenant(tenant=name, plan="pro")
    # Neither has been denied, or has raised an alert.
    library.issue_token(tenant="zero", scopes=["a:b"], limits={"a:b": {"requests_day": 0}})
    library.issue_token(tenant="stopped", scopes=["a:b"])
    library.update_tenant(tenant="stopped", suspended=True)
    blocked = [(name, True) for name in ("acme", *tokenless, "stopped", "zero")]
    others, http = [(name, False) for name in fine], browse("viewer")
    assert listed(http, "/console/tenants?view=blocked") == blocked
    assert listed(http, "/console/tenants?view=blocked-first") == blocked + others
    assert listed(http, "/console/tenants") == sorted(blocked + others)
    assert listed(http, "/console/tenants?view=blocked&search=ZER") == [("zero", True)]


def test_a_change_of_plan_says_that_overrides_still_apply(server, library, browse):
    http, form = browse("admin"), "/console/plan?tenant=acme"
    assert "still apply" not in http.get(form).text
    assert "still" not in notice(http.get(submit(http, form, plan="pro").headers["location"]))
    library.update_tenant(tenant="acme", per_user={"*": {"requests_day": 7}})
    assert "7 requests_day on * for each user" in http.get(form).text
    assert "still" in notice(http.get(submit(http, form, plan="free").headers["location"]))
    warnings = library.update_tenant(tenant="acme", plan="pro").warnings
    assert "the tenant's own requests_day of 7 for * in per_user still applies" in warnings


def test_only_an_action_can_cause_a_notice(server, library, browse):
    library.update_tenant(tenant="other", plan="pro")
    http = browse("admin")
    address = submit(http, "/console/suspend?tenant=acme").headers["location"]
    assert notice(http.get(address)) == "The tenant has been suspended."
    assert not notice(browse("admin").get(address))
    for typed in (
        f"{ACME}&done=revoke",
        "/console?done=suspend&seal=é",
        address.replace("done=suspend", "done=resume"),
        address.replace("acme", "other"),
        address.replace("tenant?", "tenants?"),
    ):
        reply = http.get(typed)
        assert (reply.status_code, notice(reply)) == (200, None)


def test_a_lookalike_tenant_is_created_only_when_confirmed(server, library, browse):
    http, typed = browse("admin"), {"tenant": "Acme", "scopes": "a:b"}
    asked = submit(http, "/console/issue", **typed)
    assert asked.status_code == 400
    assert 'name="create" value="Acme"' in asked.text
    confirmed = fields_of(asked) | typed | {"create": "Acme"}
    assert http.post("/console/issue", data=confirmed | {"tenant": "ACME"}).status_code == 400
    assert len(library.list_tenants()) == 1
    assert http.post("/console/issue", data=confirmed).status_code == 200
    assert submit(http, "/console/issue", **typed).status_code == 200


@pytest.mark.parametrize("scopes", ["a:b;c:d", "a:b; c:d"])
def test_a_semicolon_between_scopes_is_refused(library, browse, scopes):
    reply = submit(browse("admin"), "/console/issue", tenant="t", scopes=scopes)
    assert "separate scopes with commas" in reply.text
    assert not library.list_tokens()


@pytest.mark.stores
def test_tokens_show_their_label_and_days(server, library, clock, browse):
    (used,) = library.list_tokens()
    assert used.last_used_on == used.issued_on != ""
    clock.advance(86_400)
    http = browse("admin")
    submit(http, "/console/issue", tenant="acme", scopes="a:b", label="staging")
    (new,) = (each for each in library.list_tokens() if each.label == "staging")
    assert (new.issued_on > used.issued_on, new.last_used_on) == (True, "")
    assert "<strong>staging</strong>" in http.get(ACME).text
    asked = http.get(f"/console/revoke?tenant=acme&token={used.token_id}").text
    assert f"Last used</dt><dd>{used.last_used_on}" in asked


@pytest.mark.parametrize("is_folded", [False, True])
def test_calls_in_flight_can_be_released(library, call, browse, db, is_folded):
    library.update_tenant(tenant="acme", limits={"*": {"concurrent": 1}})
    assert call()
    if is_folded:  # The release then leaves an outdated copy of the event, until the next fold.
        fold(db)
    assert not call()
    http, form = browse("admin"), "/console/release?tenant=acme&capability=llm:chat"
    assert "Release llm:chat" in http.get(ACME).text
    assert "Release llm:chat" not in browse("viewer").get(ACME).text
    after = http.get(submit(http, form).headers["location"])
    assert "have been released" in notice(after)
    assert "No call holds a slot" in after.text
    assert "none was released" in notice(http.get(submit(http, form).headers["location"]))
    assert call()


@pytest.mark.stores
def test_a_tenant_sees_its_own_circuits_and_those_open_for_everyone(library, clock, browse):
    tokens = {name: library.issue_token(tenant=name, scopes=["a:b"]).token for name in "xyz"}
    http = browse("viewer")

    def fail(name):
        for _ in range(5):
            call = library.check(capability="a:b", token=tokens[name], gateway=name, provider="p")
            library.usage(reservation_id=call.reservation_id, status=UsageStatus.UPSTREAM_ERROR)

    def page(name):
        return http.get(f"/console/tenant?tenant={name}").text

    fail("x")
    assert "open until" in page("x")
    assert "No circuit is open" in page("z")
    fail("y")
    assert "open for every tenant" in page("z")
    clock.advance(31)
    assert "until a trial call succeeds" in page("x")
    assert "No circuit is open" in page("z")


def test_revoking_a_token_says_which_limits_end_with_it(library, browse):
    def form(**terms):
        token = library.issue_token(tenant="acme", scopes=["llm:chat"], **terms)
        return browse("admin").get(f"/console/revoke?tenant=acme&token={token.token_id}").text

    assert "requests_day on *" in form(limits={"*": {"requests_day": 2}})
    assert "will no longer" not in form()
