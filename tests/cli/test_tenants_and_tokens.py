"""Telling tokens and tenants apart on the command line."""

from types import SimpleNamespace

import pytest

from authz_server.cli import tenants
from tests.support.commands import Command
from tests.support.embedded import Embedded


@pytest.fixture
def server():
    with Embedded(":memory:") as server:
        server.authority.issue_token(tenant="acme", scopes=["a:b"])
        yield server


@pytest.fixture
def authz(server):
    return Command(AUTHZ_SERVER=server.address)


def test_tokens_are_listed_with_a_label_and_days(server, authz):
    authz("tokens issue t --scope a:b --label staging")
    assert server.authority.check(capability="a:b", token=authz.result.stdout.strip(), gateway="t")
    (token,) = server.authority.list_tokens(tenant="t")
    authz("tokens list --tenant t")
    assert f"staging {token.issued_on} {token.last_used_on} a:b" in " ".join(
        authz.result.stdout.split()
    )
    authz(f"tokens update {token.token_id} --clear label")
    assert server.authority.list_tokens(tenant="t").items[0].label == ""


def test_revoking_a_token_warns_of_the_limits_that_end_with_it(server, authz):
    limits = {"*": {"requests_day": 2}}
    token = server.authority.issue_token(tenant="acme", scopes=["a:b"], limits=limits)
    authz(f"tokens revoke {token.token_id}")
    assert "other tokens: 2 requests_day on *" in " ".join(authz.result.stderr.split())


def test_only_blocked_tenants_can_be_listed(server, authz):
    server.authority.issue_token(tenant="zero", scopes=["a:b"], limits={"*": {"requests_day": 0}})
    authz("tenants --blocked")
    assert "zero" in authz.result.stdout
    assert "acme" not in authz.result.stdout


@pytest.mark.parametrize(
    "line", ["tokens issue Acme --scope a:b", "tenants update Acme --limit a:b=1"]
)
def test_a_person_is_asked_about_a_lookalike_and_a_script_is_warned(
    server, authz, monkeypatch, line
):
    with monkeypatch.context() as patch:
        patch.setattr(tenants, "sys", SimpleNamespace(stdin=SimpleNamespace(isatty=lambda: True)))
        authz(line, typed="n\n", exits=2)
    assert "Create it?" in authz.result.stderr
    assert len(server.authority.list_tenants()) == 1
    authz(line)
    assert "is a different tenant" in authz.result.stderr
    assert len(server.authority.list_tenants()) == 2


def test_a_semicolon_between_scopes_is_refused_and_the_api_warns(server, authz):
    authz("tokens issue t --scope a:b;c:d", exits=2)
    assert not server.authority.list_tokens(tenant="t")
    assert (
        "is one scope" in server.authority.issue_token(tenant="t", scopes=["a:b;c:d"]).warnings[0]
    )
