"""Fills the templates, and adds the headers that keep a page to itself."""

from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from authz import AuthzError

from ..operating import budget_causes, budget_text, change_text, prompt
from ..operating.text import dollars, formatted
from ..rest.endpoints import STATUSES, Reply
from .visit import link

STATIC = {
    "console.css": "text/css; charset=utf-8",
    "console.js": "text/javascript; charset=utf-8",
    "icon.svg": "image/svg+xml",
}
_OPENINGS = (
    *("a ", "cannot ", "no ", "the ", "there ", "this ", "broker ", "request ", "tenant "),
    *("amount: ", "days: ", "scopes: ", "tenant: "),
)
_GUARDS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}


def _sentence(message: object) -> str:
    """A message often begins with a name, whose case must not change."""
    text = formatted(message).rstrip(".") + "."
    return text[0].upper() + text[1:] if text.startswith(_OPENINGS) else text


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"text": formatted, "dollars": dollars, "sentence": _sentence}
_templates.globals |= {
    "link": link,
    "wording": budget_text,
    "change_row": change_text.change_row,
    "listed_hosts": prompt.listed_hosts,
    "reach": prompt.reach,
    "role_changes": prompt.role_changes,
    "can_be_topped_up": budget_causes.can_be_topped_up,
}


def reply(body: bytes, kind: str, status: int = 200, **headers: str) -> Reply:
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return Reply(status, body, {"content-type": kind, **_GUARDS, **named})


def page(template: str, status: int = 200, /, **facts: Any) -> Reply:
    frame = {"visit": None, "notice": None, "error": None, "resend": None}
    html = _templates.get_template(f"{template}.html").render(frame | facts)
    return reply(html.encode(), "text/html; charset=utf-8", status)


def error_page(error: AuthzError, **facts: Any) -> Reply:
    return page("error", STATUSES[error.code], **facts, error=error)


def redirect(location: str) -> Reply:
    return reply(b"", "text/plain", 303, location=location)


@cache
def static(name: str) -> Reply:
    return reply((files(__package__) / "static" / name).read_bytes(), STATIC[name])
