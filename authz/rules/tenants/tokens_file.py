"""The tokens file: a mounted secret whose tokens live only in memory."""

from functools import partial
from typing import Annotated

from authz.errors import InvalidArgument, Problem
from authz.rules.budgets.limits import Limit
from authz.rules.tenants.tokens import FILE, Terms, Token, digest_of
from authz.values.fields import CapabilityName, Name
from authz.values.formats import parse_secrets
from authz.values.records import Record
from authz.values.validation import read


def _limit(value: object) -> Limit:
    # A template's unset variable comes out as null, and must not mean unlimited.
    nulls = [key for key, item in value.items() if item is None] if isinstance(value, dict) else []
    if nulls:
        raise InvalidArgument(
            Problem((key,), "is null; for no limit, leave it out") for key in nulls
        )
    return read(Limit, value)


class _Entry(Terms, kw_only=True):
    slug: Name
    limits: dict[CapabilityName, Annotated[Limit, _limit]] = {}


class _TokensFile(Record):
    tokens: dict[Name, _Entry]


def parse_tokens(data: bytes) -> dict[str, Token]:
    """The file's tokens by id."""
    entries = parse_secrets(data, partial(read, _TokensFile), "tokens", "slug").tokens
    tokens = (
        Token(digest_of(secret), entry.slug, FILE, _terms_of(entry))
        for secret, entry in entries.items()
    )
    return {token.token_id: token for token in tokens}


def _terms_of(entry: _Entry) -> Terms:
    return Terms(**{field: getattr(entry, field) for field in Terms.__struct_fields__})
