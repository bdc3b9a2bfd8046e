"""Iterates over every page of a list."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, ParamSpec, TypeVar, overload

from authz.values.fields import MAX_LIST
from authz.values.paging import Page

P = ParamSpec("P")
Item = TypeVar("Item")


@overload
def paginate(
    list_page: Callable[P, Page[Item]], /, *arguments: P.args, **fields: P.kwargs
) -> Iterator[Item]: ...
@overload
def paginate(
    list_page: Callable[P, Awaitable[Page[Item]]], /, *arguments: P.args, **fields: P.kwargs
) -> AsyncIterator[Item]: ...
def paginate(
    list_page: Callable[..., Any], /, *arguments: Any, **fields: Any
) -> Iterator[Any] | AsyncIterator[Any]:
    """Yields every item of a list, fetching each further page when it is reached.

        for broker in paginate(client.list_brokers, cluster="eu"): ...
        async for broker in paginate(async_client.list_brokers, cluster="eu"): ...

    It works with every method that returns a Page, on an Authority or on either client.
    """
    fields.setdefault("page_size", MAX_LIST)

    def after(page: Page[Any]) -> Any:
        return list_page(*arguments, **fields | {"page_token": page.next_page_token})

    def blocking(page: Page[Any]) -> Iterator[Any]:
        yield from page
        while page.next_page_token:
            yield from (page := after(page))

    async def awaiting(coming: Awaitable[Page[Any]] | None) -> AsyncIterator[Any]:
        while coming:
            for item in (page := await coming):
                yield item
            coming = after(page) if page.next_page_token else None

    first = list_page(*arguments, **fields)
    return blocking(first) if isinstance(first, Page) else awaiting(first)
