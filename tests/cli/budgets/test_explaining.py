"""Why a call or a tenant is blocked. The commands that `explain` prints are run in a real shell."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from authz import Reason
from tests.support.commands import Command
from tests.support.servers import AUTHZ

SMALL = "--model small --units-by-kind input=1000 --units-by-kind output=500"  # It costs $2.


def commands_in(text):
    return [line.strip() for line in text.splitlines() if line.startswith("  authz ")]


def paste(text, typed="", key="key-admin"):
    variables = {"PATH": f"{Path(AUTHZ).parent}:{os.environ['PATH']}", "AUTHZ_KEY": key}
    script = " && ".join(commands_in(text))
    assert script
    done = subprocess.run(
        ["bash", "-c", script], env=variables, input=typed, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def words(text):
    return " ".join(text.split())


def test_a_tenant_with_room_is_not_blocked(authz, acme):
    acme.spend(1)
    assert authz("explain --tenant acme") == "NOT BLOCKED tenant acme has room in every budget\n"


def test_the_printed_commands_lift_every_cause_and_add_only_once(authz, acme, clock):
    acme.spend(3)
    clock.advance(86_400)
    authz("tenants update acme --limit llm:*=1")
    acme.spend(4)
    authz("tenants update acme --suspend")
    shown = authz("explain --tenant acme --key key-viewer", exits=1)
    assert "the tenant is suspended" in shown
    assert "requests_day on llm:* is used up Set by tenant settings" in words(shown)
    assert "cost_usd_month on * is used up Set by plan free" in words(shown)
    assert "key-viewer" not in shown

    shown = authz("explain --tenant acme", exits=1)
    # The month is overspent by $2, and its busiest day took $4.
    assert "authz limits top-up acme '*' cost_usd_month 6 " in shown
    paste(shown + shown)
    assert acme.hold(4, dry_run=True)
    assert not acme.hold(4.01, dry_run=True)
    assert not authz.json("explain --tenant acme")["blocked"]


def test_a_call_larger_than_the_whole_budget_blocks_nobody_and_gets_no_top_up(authz, acme):
    acme.spend(0.1)
    denied = acme.hold(900, user="ann")
    assert not authz.json("explain --tenant acme --user bob")["causes"]
    shown = authz("explain --tenant acme")
    assert shown.startswith("NOT BLOCKED tenant acme sent a call that is too large")
    for text in (shown, authz("explain --request-id", denied.request_id, exits=1)):
        assert "a call of $900.00 is too large for cost_usd_month on *" in words(text)
        assert not commands_in(text)


def test_a_huge_call_neither_hides_a_block_nor_inflates_its_top_up(authz, acme):
    acme.spend(4)
    assert not acme.hold(2)
    assert not acme.hold(900)
    assert "cost_usd_month 4 " in authz("explain --tenant acme", exits=1)


def test_a_denied_call_that_can_no_longer_be_asked_is_left_out(authz, acme, library, tmp_path):
    assert not acme.hold(None, model="small", units_by_kind={"output": 3000})
    assert authz.json("explain --tenant acme")["causes"]
    config = tmp_path / "authz.toml"
    config.write_text(config.read_text().replace("models.small", "models.other"))
    library.reload()
    assert not authz.json("explain --tenant acme")["causes"]

    authz("tenants update filed --plan free")
    assert not library.check(token="brgw_filed", gateway="filed", capability="llm:chat", cost_usd=9)
    (tmp_path / "tokens.json").write_text('{"tokens": {}}')
    library.reload()
    assert "the tenant has no tokens" in authz("explain --tenant filed", exits=1)


def test_a_request_id_alone_leads_to_the_remedy(authz, acme):
    acme.spend(5)
    shown = authz("explain --request-id", acme.hold(1).request_id, exits=1)
    assert shown.startswith("DENIED REASON_COST_BUDGET_EXHAUSTED at 2030-01-15 12:00:00Z")
    paste(shown)
    assert acme.hold(1)


def test_a_budget_that_is_only_observed_does_not_block(authz, acme, library, tmp_path):
    config = tmp_path / "authz.toml"
    config.write_text(config.read_text() + '[observe]\n"llm:*" = ["budget"]\n')
    library.reload()
    acme.spend(5)
    shown = authz("explain --tenant acme")
    assert "cost_usd_month on * is used up, but is only observed" in shown
    assert "would deny" in authz("explain --request-id", acme.hold(1).request_id)
    assert "DENIED" in authz("explain llm:chat --tenant acme --cost-usd 1 --enforce", exits=1)


@pytest.mark.parametrize("name", ["it's $HOME; `x`", "--json", "Zoë\u202e"])
def test_the_printed_command_survives_any_name_and_reaches_the_same_server(server, tenant, name):
    blocked = tenant(name)
    blocked.spend(5)
    line = f"explain --server {server.address} --key key-admin"
    shown = Command()(line, f"--tenant={name}", exits=1)
    assert "key-admin" not in shown
    paste(shown, typed="key-admin\n", key="")
    assert blocked.hold(1)


def test_holds_are_told_apart_and_the_token_that_binds_is_named(authz, acme, tenant):
    strict = tenant("acme", limits={"llm:chat": {"cost_usd_day": 1}})
    for _ in range(4):
        acme.hold(0.25)
    shown = words(authz("explain --tenant acme", exits=1))
    assert f"only held, by calls that are not yet reported Set by token {strict.token_id}" in shown
    assert "$0.00 settled, $1.00 held" in shown


def test_a_budget_that_is_nearly_used_up_blocks_only_once_it_has_denied(authz, acme):
    for _ in range(4):
        acme.spend(1)
    (cause,) = authz.json("explain --tenant acme")["causes"]
    assert cause["message"] == "cost_usd_month on * is nearly used up, with $1.00 left"
    assert (cause["blocks"], len(cause["commands"])) == (False, 1)
    acme.spend(0.9)
    assert "$0.10 left; an average call takes $0.98" in authz("explain --tenant acme")
    assert not acme.hold(0.5)
    assert "has only $0.10 left" in authz("explain --tenant acme", exits=1)


def test_a_users_budget_is_raised_for_every_user(authz, acme):
    authz("tenants update acme --plan pro")
    acme.spend(2, user="ada")
    assert "NOT BLOCKED" in authz("explain --tenant acme --user bob")
    assert authz("explain --tenant acme --user ada", exits=1).startswith("BLOCKED")
    shown = authz("explain --tenant acme")
    assert shown.startswith("NOT BLOCKED tenant acme is denied only for some, such as user ada")
    assert "cost_usd_day on llm:* for user ada is used up" in shown
    assert "for every user, until you change it back" in shown
    paste(shown)
    assert acme.hold(2, user="ada")


def test_slots_are_raised_wherever_they_are_limited(authz, library, tenant):
    one_slot = {"llm:chat": {"concurrent": 1}}
    acme, _ = tenant("acme", limits=one_slot), tenant("acme", limits=one_slot)
    library.update_tenant(tenant="acme", limits=one_slot)
    acme.hold()
    assert acme.hold().reason is Reason.TOO_MANY_IN_FLIGHT
    shown = authz("explain --tenant acme", exits=1)
    assert "has no free slot" in shown
    paste(shown)
    assert acme.hold()

    library.check(token="brgw_filed", gateway="filed", capability="llm:chat", cost_usd=0)
    shown = authz("explain --tenant filed", exits=1)
    assert "in the tokens file" in shown
    assert not commands_in(shown)


def test_a_tenant_without_a_working_token_or_plan_is_blocked(authz, library, acme, tmp_path):
    authz("tenants update acme --plan pro")
    config = tmp_path / "authz.toml"
    config.write_text(config.read_text().replace("plans.pro", "plans.team"))
    library.reload()
    assert (
        "plan pro is not in the configuration"
        in authz.json("explain --tenant acme", exits=1)["causes"][0]["message"]
    )
    authz("tokens revoke", acme.token_id)
    assert "the tenant has 1 revoked" in authz("explain --tenant acme", exits=1)


def test_a_call_is_explained_for_a_tenant_with_a_top_up_that_fits_it(authz, acme):
    assert "Would leave $3.00" in words(authz(f"explain llm:chat --tenant acme {SMALL}"))
    acme.spend(2)
    shown = authz("explain llm:chat --tenant acme --cost-usd 4", exits=1)
    assert "Limited by cost_usd_month on * Set by plan free" in words(shown)
    paste(shown)
    assert acme.hold(4)


def test_check_takes_a_user_model_and_kinds_and_names_the_budget_that_denies(authz, library, acme):
    authz("tenants update acme --plan pro")
    line = f"check llm:chat --gateway acme --token {acme.token} --spend {SMALL} --user"
    assert "Left now $0.00" in words(authz(line, "ada"))
    (event,) = library.list_usage_events()
    assert (event.user, event.model, event.units, event.cost_usd) == ("ada", "small", 1500, 2)
    shown = words(authz(line, "ada", exits=1))
    assert "Limited by cost_usd_day on llm:* for user ada Set by plan pro" in shown
    authz(line, "bob")

    logged = {"time": "2030-01-15T12:00:00Z", "event": "denied", "request_id": "r"}
    logged |= {"capability": "llm:chat", "token_id": acme.token_id, "user": "ada"}
    logged |= {"model": "small", "units_by_kind": {"input": 1}}
    again = authz.json("explain --request-id r --log -", typed=json.dumps(logged), exits=1)
    assert again["limited_by"]["subject_id"] == "ada"


def test_the_user_is_still_a_browsers_user(authz, tenant):
    token = tenant("t", scopes=["browser:cloud"]).token
    answer = authz.json(
        "check browser:cloud --gateway t --agent a --user ada --cost-usd 0 --token", token
    )
    assert answer["obligations"]["browser_owner"] == {"agent": "a", "user": "ada"}


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("llm:chat --units-by-kind input", "must be like input=900"),
        ("llm:chat --units-by-kind input=1.5", "must be like input=900"),
        ("llm:chat --units-by-kind input=1,input=2", "is given twice"),
        ("llm:chat --units-by-kind input=-1", "must not be negative"),
        ("llm:chat --model smal --units-by-kind input=1", 'did you mean "small"'),
        ("llm:chat --token-id tok_1", "give only one of them"),
        ("--model small", "takes only --user and --broker"),
    ],
)
def test_a_bad_question_names_its_cause(authz, acme, line, said):
    assert said in authz(f"explain --tenant acme {line}", exits=2)


def test_a_remainder_is_rounded_down_wherever_it_is_shown(authz, acme):
    acme.spend(0.0003)
    assert not acme.hold(5)
    assert "has only $4.99 left" in authz("explain --tenant acme")
    assert "$4.99" in authz("limits")
    assert "$4.99" in authz("check llm:chat --gateway acme --cost-usd 0 --token", acme.token)


def test_a_missing_scope_comes_with_a_command_that_adds_only_that_scope(authz, acme):
    def explained(capability):
        return authz("explain --request-id", acme.hold(capability=capability).request_id, exits=1)

    assert not commands_in(explained("a:b,c:d"))
    paste(explained("a:b"))
    assert acme.hold(capability="a:b")


def test_one_round_of_commands_admits_a_call_that_two_budgets_deny_at_its_price(authz, acme):
    authz("tenants update acme --limit *.cost_usd_day=4")
    acme.spend(3)
    call = {"model": "small", "units_by_kind": {"output": 2000}}
    assert not acme.hold(None, **call)
    shown = authz("explain --tenant acme", exits=1)
    assert shown.count("too little for a call of $4.00") == 2
    paste(shown)
    assert acme.hold(None, **call)


def test_the_user_who_was_denied_is_named_and_not_the_one_who_spent_most(authz, acme):
    authz("tenants update acme --plan pro")
    acme.spend(0.01, user="ada")
    acme.spend(0.005, user="bob")
    assert not acme.hold(2, user="bob")
    shown = authz("explain --tenant acme")
    assert "for user bob has only $1.99 left" in shown
    assert "ada" not in shown
    paste(shown)
    assert acme.hold(2, user="bob")


def test_a_past_request_is_not_denied_for_the_url_that_was_not_kept(
    authz, tenant, library, tmp_path
):
    config = tmp_path / "authz.toml"
    config.write_text(config.read_text() + '[services.web]\nhosts = ["example.com"]\n')
    library.reload()
    acme = tenant("acme", scopes=["http:web"])
    call = {"capability": "http:web", "target": {"url": "https://example.com/"}}
    assert acme.hold(3, **call)
    denied = acme.hold(3, **call)
    shown = authz("explain --request-id", denied.request_id, exits=1)
    assert "TARGET_MISSING" not in shown
    paste(shown)
    assert "ALLOWED" in authz("explain --request-id", denied.request_id)

    without_url = acme.hold(capability="http:web")
    assert authz.json("explain --request-id", without_url.request_id, exits=1)["reason"] == (
        "REASON_TARGET_MISSING"
    )


def test_a_browser_session_that_does_not_fit_blocks_although_its_agent_was_not_kept(authz, tenant):
    terms = {"scopes": ["browser:cloud"], "limits": {"browser:cloud": {"max_session_cost_usd": 6}}}
    acme = tenant("acme", browser_allowed_agents=["scout"], **terms)
    assert not acme.hold(None, capability="browser:cloud", browser={"agent": "scout"})
    assert "too little for a call of $6.00" in authz("explain --tenant acme", exits=1)
