"""Whether a tenant is blocked: its page, the list and the overview must agree with real Checks."""

import random
from collections import defaultdict

import pytest

from authz import Reason, UsageStatus, paginate
from authz_server.operating.blocked_tenants import blocked_among
from authz_server.operating.diagnosis import Diagnosis, is_blocked

OVERVIEW, BLOCKED = "/console", "/console/tenants?view=blocked"
CONFIG = """
[plans.free]
[plans.small]
models = ["tiny"]
[metered."img:dear"]
ladder = ["dear"]
[metered."img:cheap"]
ladder = ["cheap"]
[metered."search:watched"]
ladder = ["cheap"]
[providers.dear]
usd_per_request = 0.6
[providers.cheap]
usd_per_request = 0.1
[services.web]
require_url = false
[observe]
"search:*" = ["budget"]
"""
PRICED = ["img:dear", "img:cheap", "search:watched"]
LIMITS = [
    *({"requests_day": amount} for amount in (0, 1, 3)),
    *({"cost_usd_day": amount} for amount in (0.5, 1, 1.3)),
    {"concurrent": 1},
    {"requests_day": 3, "cost_usd_day": 0.7},
]


@pytest.fixture
def config(tmp_path):
    (tmp_path / "authz.toml").write_text(CONFIG)
    return tmp_path / "authz.toml"


def random_tenant(library, name, draw):
    """Gives a tenant limits, tokens and calls. Returns the secrets that still work, by scope."""
    subject = draw.choice(["limits", "per_token", "per_token"])
    limits = {draw.choice(["*", "*", "img:*"]): draw.choice(LIMITS)}
    library.update_tenant(tenant=name, plan="free", **{subject: limits})
    held = {}
    for _ in range(draw.randint(1, 3)):
        scopes = draw.sample(PRICED, draw.randint(1, 2))
        held[library.issue_token(tenant=name, scopes=scopes)] = scopes
    for _ in range(draw.randint(0, 8)):
        token, fate = draw.choice(list(held)), draw.random()
        if fate < 0.1 and len(held) > 1:
            library.revoke_token(token_id=token.token_id)
            del held[token]
        elif fate < 0.2:
            ended = "2000-01-01T00:00:00Z"
            new = library.rotate_token(token_id=token.token_id, grace_ends_at=ended)
            held[new] = held.pop(token)
        elif (
            made := library.check(
                token=token.token, gateway=name, capability=draw.choice(held[token])
            )
        ) and fate < 0.7:
            library.usage(reservation_id=made.reservation_id, status=UsageStatus.OK)
    secrets = defaultdict(list)
    for token, scopes in held.items():
        for scope in scopes:
            secrets[scope].append(token.token)
    return secrets


def test_a_tenant_is_blocked_exactly_when_no_token_can_use_one_of_its_scopes(library):
    draw, blocked = random.Random(1), set()
    names = [f"t{number}" for number in range(150)]
    for name in names:
        for scope, secrets in random_tenant(library, name, draw).items():
            asked = {"gateway": name, "capability": scope, "dry_run": True}
            if not any(library.check(token=secret, **asked) for secret in secrets):
                blocked.add(name)
    assert 30 < len(blocked) < 120
    assert {name for name in names if is_blocked(library, name)} == blocked
    tenants = list(paginate(library.list_tenants))
    for page in (tenants, tenants[:50]):  # A short list is read in another way.
        listed = {each.tenant for each in blocked_among(library, library.readiness(), page)}
        assert listed == blocked & {each.tenant for each in page}


def causes_of(library):
    causes = Diagnosis(library, "acme").of_tenant()
    return [(each.label, each.budget and each.budget.subject_id) for each in causes]


@pytest.mark.parametrize(
    "limit", [{"requests_day": 1}, {"cost_usd_day": 0.25}, {"cost_usd_day": 0.3}, {"concurrent": 1}]
)
def test_a_tenant_is_blocked_once_no_token_has_room(call, browse, library, limit):
    library.update_tenant(tenant="acme", per_token={"*": limit})
    library.issue_token(tenant="acme", scopes=["search:web"])
    assert [bool(call()) for _ in range(2)] == [True, False]
    assert is_blocked(library, "acme")
    http = browse("viewer")
    assert "Blocked now" in http.get(OVERVIEW).text
    assert ">acme<" in http.get(BLOCKED).text

    second = library.issue_token(tenant="acme", scopes=["llm:chat"]).token
    assert not is_blocked(library, "acme")
    assert [bool(call(token=second)) for _ in range(2)] == [True, False]
    assert is_blocked(library, "acme")


def test_two_tokens_can_be_stopped_by_different_limits(call, library):
    library.update_tenant(tenant="acme", per_token={"*": {"requests_day": 2, "cost_usd_day": 0.25}})
    second = library.issue_token(tenant="acme", scopes=["llm:chat"]).token
    assert call()
    assert call(token=second, cost_usd=0)
    assert not is_blocked(library, "acme")
    assert call(token=second, cost_usd=0)
    assert [label for label, _ in causes_of(library)] == ["Blocked", "Blocked"]


def test_a_cause_names_the_token_that_is_in_use(call, browse, library):
    library.update_tenant(tenant="acme", per_token={"*": {"requests_day": 1}})
    (first,) = library.list_tokens(tenant="acme")
    assert call()
    new = library.rotate_token(token_id=first.token_id, grace_ends_at="2000-01-01T00:00:00Z")
    secret, rotated = new.token, new.token_id
    assert causes_of(library) == [("Blocked", rotated)]
    library.issue_token(tenant="acme", scopes=["llm:chat"])
    assert not call(token=secret)
    assert causes_of(library) == [(f"Blocked for token {rotated}", rotated)]
    library.revoke_token(token_id=rotated)
    assert causes_of(library) == []
    assert "used up" not in browse("viewer").get(OVERVIEW).text


@pytest.mark.parametrize("which", [min, max])
def test_a_token_is_named_for_the_call_that_it_was_denied(call, library, which):
    library.update_tenant(tenant="acme", per_token={"*": {"cost_usd_day": 1}})
    issued = [library.issue_token(tenant="acme", scopes=["llm:other"]) for _ in range(2)]
    token = which(issued, key=lambda each: each.token_id)
    asked = {"token": token.token, "capability": "llm:other", "cost_usd": 0.6}
    assert [bool(call(**asked)) for _ in range(2)] == [True, False]
    assert causes_of(library) == [(f"Blocked for token {token.token_id}", token.token_id)]


@pytest.mark.parametrize("subject", ["per_user", "per_broker"])
def test_a_limit_below_the_price_of_one_call_blocks_everyone(library, subject):
    library.update_tenant(tenant="acme", **{subject: {"*": {"cost_usd_day": 0.5}}})
    library.issue_token(tenant="acme", scopes=["img:dear"])
    assert is_blocked(library, "acme")


@pytest.mark.parametrize("amount", [0, 1])
def test_a_spent_limit_on_a_tool_stops_only_that_tool(call, library, amount):
    library.update_tenant(tenant="acme", limits={"mcp:web:fetch": {"requests_day": amount}})
    asked = {"token": library.issue_token(tenant="acme", scopes=["mcp:web"]).token}
    asked |= {"capability": "mcp:web"}
    assert sum(bool(call(**asked, tool="fetch")) for _ in range(2)) == amount
    assert call(**asked, tool="other")
    (cause,) = Diagnosis(library, "acme").of_tenant()
    assert (cause.blocks, cause.label) == (False, "Blocked for mcp:web:fetch")
    assert cause.top_up.capability == "mcp:web:fetch"


def test_a_missing_price_blocks_a_tenant_whose_calls_give_no_cost(call, browse, library):
    library.update_tenant(tenant="acme", limits={"*": {"cost_usd_day": 1}})
    assert call(cost_usd=None).reason is Reason.PRICE_MISSING
    http = browse("viewer")
    assert causes_of(library) == [("Blocked", None)]
    assert "Blocked now" in http.get(OVERVIEW).text
    assert ">acme<" in http.get(BLOCKED).text
    assert call(cost_usd=0.1)
    assert causes_of(library) == [("Blocked for calls with no cost_usd", None)]


def test_a_model_outside_the_plan_is_a_cause_until_the_plan_changes(call, library):
    library.update_tenant(tenant="acme", plan="small")
    assert call(model="huge").reason is Reason.MODEL_NOT_ALLOWED
    assert causes_of(library) == [("Blocked for model huge", None)]
    library.update_tenant(tenant="acme", plan="free")
    assert causes_of(library) == []


def test_a_tenant_that_waits_for_a_trial_call_is_listed(call, browse, library, clock):
    asked = {"token": library.issue_token(tenant="acme", scopes=["img:dear"]).token}
    asked |= {"capability": "img:dear"}
    while made := call(**asked):
        library.usage(reservation_id=made.reservation_id, status=UsageStatus.UPSTREAM_ERROR)
    clock.advance(31)
    assert [call(**asked).reason for _ in range(2)] == [Reason.ALLOWED, Reason.NO_PROVIDER]
    http = browse("viewer")
    assert "Blocked now" in http.get(OVERVIEW).text
    assert ">acme<" in http.get(BLOCKED).text


def test_tenants_whose_plan_is_gone_are_listed_before_they_call(browse, library, config):
    for name, plan in {"a": "free", "b": "small", "c": "small", "d": "free"}.items():
        library.update_tenant(tenant=name, plan=plan)
        library.issue_token(tenant=name, scopes=["img:cheap"])
    config.write_text(CONFIG.replace("plans.small", "plans.renamed"))
    library.reload()
    page = browse("viewer").get(BLOCKED).text
    assert [name for name in "abcd" if f"tenant={name}" in page] == ["b", "c"]


def test_the_overview_names_a_tenant_whose_only_token_was_revoked(call, browse, library):
    (token,) = library.list_tokens(tenant="acme")
    library.revoke_token(token_id=token.token_id)
    assert not call()
    assert "Blocked now" in browse("viewer").get(OVERVIEW).text


def test_many_tokens_are_asked_about_only_until_one_has_room(call, library, monkeypatch):
    library.update_tenant(tenant="acme", per_token={"*": {"cost_usd_day": 1}})
    secrets = [library.issue_token(tenant="acme", scopes=["llm:big"]).token for _ in range(20)]
    assert not call(token=secrets[0], capability="llm:big", cost_usd=900)
    explained, explain = [], type(library).explain
    monkeypatch.setattr(
        type(library),
        "explain",
        lambda *a, **asked: explained.append(asked) or explain(*a, **asked),
    )
    assert not is_blocked(library, "acme")
    assert len(explained) == 3  # one for each scope, and one for the denial
    for secret in secrets:
        assert not is_blocked(library, "acme")
        asked = {"token": secret, "capability": "llm:big", "cost_usd": 0.6}
        assert [bool(call(**asked)) for _ in range(2)] == [True, False]
    assert is_blocked(library, "acme")


def test_each_tenant_has_its_own_estimate_of_a_browser_session(browse, library):
    for name, cap in {"a": 0.1, "b": 5}.items():
        limits = {"browser:session": {"cost_usd_day": 3, "max_session_cost_usd": cap}}
        library.issue_token(tenant=name, scopes=["browser:session"], limits=limits)
    page = browse("viewer").get(BLOCKED).text
    assert [name for name in "ab" if f"tenant={name}" in page] == ["b"]
