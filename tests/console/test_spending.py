"""Who spent most, who is blocked, and links and forms that have waited."""

import html
import re

import pytest

from authz import UsageStatus
from authz_server.operating.diagnosis import is_blocked
from authz_server.operating.text import dollars, dollars_left

from .forms import fields_of

OVERVIEW, TENANT = "/console", "/console/tenant?tenant=acme"
DAY = 86_400


def ranking(reply):
    """The cells of the ranking's rows, as text."""
    table = reply.text.partition('aria-label="Period"')[2].partition("</section>")[0]
    rows = (re.findall("(?s)<td.*?</td>", row) for row in table.split("<tr>"))
    return [[re.sub("<.*?>", "", cell).strip() for cell in row] for row in rows if row]


def address(reply, text):
    return html.unescape(re.search(f'href="([^"]*)"[^>]*>{text}<', reply.text)[1])


def test_a_calendar_month_is_ranked_and_its_csv_matches(call, browse, library, clock):
    for cost, model in ((0.1, "a"), (0.5, "b")):
        report = {"status": UsageStatus.OK, "provider": "p", "model": model, "cost_usd": cost}
        library.usage(reservation_id=call(cost_usd=cost).reservation_id, **report)
    clock.advance(17 * DAY)  # to the first of February
    assert call(cost_usd=0.123456)
    http = browse("viewer")
    page = http.get(OVERVIEW)
    assert ranking(page) == [["acme", "1", "about $0.1235"]]
    assert "<strong>about $0.7235</strong> in 30 days, about $0.1235 today" in page.text
    assert "2030-01-15: $0.60," in page.text
    assert "2030-02-01 to 2030-02-01, UTC" in page.text
    page = http.get(address(page, "Last month"))
    assert ranking(page) == [["acme", "2", "$0.60"]]
    assert ranking(http.get(address(page, "Provider"))) == [["p", "2", "$0.60"]]
    page = http.get(address(page, "Model"))
    assert ranking(page) == [["b", "1", "$0.50"], ["a", "1", "$0.10"]]
    saved = http.get(address(page, "Download CSV"))
    assert "usage-by-model-2030-01-01-to-2030-01-31.csv" in saved.headers["content-disposition"]
    assert [line.split(",")[0:4:3] for line in saved.text.splitlines()[1:]] == [
        ["b", "0.5"],
        ["a", "0.1"],
    ]


def test_the_top_spender_is_first_although_its_name_is_last(call, browse, library, monkeypatch):
    monkeypatch.setattr("authz_server.operating.spending.MAX_LIST", 7)
    for number in range(130):
        assert call(user=f"u{number:03}", cost_usd=number / 10**5)
    for number in range(20):
        token = library.issue_token(tenant=f"t{number:02}", scopes=["llm:chat"]).token
        assert call(token=token, gateway=f"t{number:02}", cost_usd=number)
    http = browse("viewer")
    assert [row[0] for row in ranking(http.get(OVERVIEW))[:2]] == ["t19", "t18"]
    page = http.get(f"{TENANT}&by=user")
    assert ranking(page)[0][0] == "u129"
    assert ranking(http.get(address(page, "Next page")))[0][0] == "u079"
    assert http.get(f"{TENANT}&usage_page=x").status_code == 400


def test_a_huge_call_is_too_large_and_blocks_nobody(call, browse, library):
    assert not call(cost_usd=900, request_id="huge")
    assert not is_blocked(library, "acme")
    http = browse("admin")
    for page in (OVERVIEW, TENANT, "/console/denial?tenant=acme&request=huge"):
        text = http.get(page).text
        assert "call of $900.00 is too large" in text
        assert ("note bad" in text, 'name="amount"' in text) == (False, False)


@pytest.mark.parametrize("subject", ["user", "broker", "token"])
def test_one_subject_at_its_cap_does_not_block_the_tenant(call, browse, library, subject):
    library.register(
        broker_id="notes", manifest={"capabilities": ["llm:chat"]}, approve=["llm:chat"]
    )
    library.update_tenant(tenant="acme", **{f"per_{subject}": {"*": {"requests_day": 1}}})
    library.issue_token(tenant="acme", scopes=["llm:chat"])
    whose = {"user": "ada", "broker_id": "notes"}
    assert [bool(call(**whose)) for _ in range(2)] == [True, False]
    assert not is_blocked(library, "acme")
    http = browse("viewer")
    assert f"Blocked for {subject} " in http.get(TENANT).text
    text = http.get(OVERVIEW).text
    assert ("note bad" in text, f"for {subject} " in text) == (False, True)


def test_a_denial_that_was_replaced_leads_to_the_latest_like_it(call, browse):
    assert not call(cost_usd=2, user="ada", request_id="first")
    http = browse("viewer")
    link = html.unescape(re.search(r'"(/console/denial\?.*?)"', http.get(TENANT).text)[1])
    assert "latest like it" not in http.get(link).text
    for user in ["bob"] * 30 + ["ada", "bob"]:
        assert not call(cost_usd=2, user=user, request_id=f"of-{user}")
    reply = http.get(link)
    assert (reply.status_code, "latest like it" in reply.text) == (200, True)
    assert "of-ada" in reply.text


@pytest.mark.parametrize(
    "page", [TENANT, "/console/top-up?tenant=acme&capability=*&limit=cost_usd_day"]
)
def test_a_top_up_for_a_window_that_has_ended_changes_nothing(call, browse, library, clock, page):
    assert call(cost_usd=1)
    clock.advance(DAY / 2 - 60)
    http = browse("admin")
    form = fields_of(http.get(page)) | {"amount": "3"}
    clock.advance(60)
    reply = http.post("/console/top-up", data=form)
    assert "ended at 2030-01-16 00:00:00Z, so nothing was changed" in reply.text
    assert not library.limits_status().items[0].budgets[0].topped_up
    assert http.post("/console/top-up", data=fields_of(reply) | {"amount": "3"}).status_code == 303


def test_dollars_have_two_or_four_decimals_unless_those_would_hide_them():
    amounts = (0, 0.5, 0.021, 0.123456789, 0.99999, 1234.567, 0.0002, 0.000015)
    assert " ".join(map(dollars, amounts)) == (
        "$0.00 $0.50 $0.0210 $0.1235 $1.00 $1,234.57 $0.0002 $0.000015"
    )
    assert dollars_left(0.99999) == "$0.9999"
