"""Lists are paged by key, so a page costs the same however far in it is."""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Generic, TypeVar

from authz.errors import InvalidArgument
from authz.values import fields
from authz.values.records import Record, Request, Result

T = TypeVar("T")

_DEFAULT_PAGE_SIZE = 100
_LONGEST_PAGE_TOKEN = 8192


class Page(Record, Generic[T]):
    """One page of a list: 100 items unless `page_size` says otherwise, and at most 1,000.

    A loop over a Page stops at the end of that page. `authz.paginate` goes through every page.
    """

    items: tuple[T, ...]
    next_page_token: str = ""

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)


class PagedRequest(Request[Result], kw_only=True):
    page_size: Annotated[int, fields.whole_number_up_to(fields.MAX_LIST)] = 0
    page_token: Annotated[str, fields.text_up_to(_LONGEST_PAGE_TOKEN)] = ""

    @property
    def lookahead(self) -> int:
        """How many items to fetch. One more than the page holds shows whether another follows."""
        return (self.page_size or _DEFAULT_PAGE_SIZE) + 1

    def after(self, width: int) -> tuple[str, ...]:
        """The key of the last item already seen, or () on the first page."""
        if not self.page_token:
            return ()
        try:
            key = json.loads(urlsafe_b64decode(self.page_token))
            if isinstance(key, list) and len(key) == width:
                return tuple(fields.optional_name(part) or "" for part in key)
        except (ValueError, RecursionError):
            pass
        raise bad_page_token()

    def page(self, items: Sequence[T], key: Callable[[T], Sequence[str]]) -> Page[T]:
        if len(items) < self.lookahead:
            return Page(tuple(items))
        shown = tuple(items[: self.lookahead - 1])
        last = json.dumps(key(shown[-1]), ensure_ascii=False)
        return Page(shown, urlsafe_b64encode(last.encode()).decode())


def bad_page_token() -> InvalidArgument:
    return InvalidArgument.at("page_token", "is not a token that this list returned")
