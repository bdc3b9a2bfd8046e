"""Read untrusted values into records, reporting every problem at its exact place.

A record's annotations are its schema: `Annotated[T, rule]` names the function that accepts a
value or raises ValueError. msgspec's own conversion is not used for input, because it stops at
the first problem and leaves the keys of mappings out of its paths.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import Enum
from functools import cache, wraps
from inspect import signature
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Concatenate,
    ParamSpec,
    TypeVar,
    Union,
    get_args,
    get_origin,
    overload,
)

import msgspec

from authz.errors import InvalidArgument, Problem, did_you_mean

P = ParamSpec("P")
T = TypeVar("T")
Owner = TypeVar("Owner")
Result = TypeVar("Result")
Reader = Callable[[Any], Any]

# Enough to mend a file in one go, and a bound on the work that a hopeless input causes.
_MOST_PROBLEMS = 100


@overload
def read(kind: type[T], value: object, at: str | None = None) -> T: ...
@overload
def read(kind: object, value: object, at: str | None = None) -> Any: ...
def read(kind: Any, value: object, at: str | None = None) -> Any:
    """`value` as a `kind`, or InvalidArgument. `at` names the value in error paths."""
    try:
        return _reader(kind)(value)
    except ValueError as error:
        raise InvalidArgument(problems_of(error, *([at] if at else []))) from None


@contextmanager
def within(*path: str) -> Iterator[None]:
    """A ValueError in the block becomes an InvalidArgument about `path`."""
    try:
        yield
    except ValueError as error:
        raise InvalidArgument(problems_of(error, *path)) from None


def takes(
    request_type: Callable[P, T],
) -> Callable[[Callable[[Owner, T], Result]], Callable[Concatenate[Owner, P], Result]]:
    """Let a method be called with the fields of `request_type`, and hand it the valid record."""

    def decorate(method: Callable[[Owner, T], Result]) -> Callable[Concatenate[Owner, P], Result]:
        read_request = _reader(request_type)

        @wraps(method)
        def call(self: Owner, /, **fields: object) -> Result:
            return method(self, read_request(fields))

        return declares(request_type)(call)

    return decorate


def declares(
    request_type: Callable[P, object],
) -> Callable[[Callable[Concatenate[Owner, ...], Result]], Callable[Concatenate[Owner, P], Result]]:
    """Give a method that validates its own `**fields` the signature of `request_type`."""

    def decorate(method: Any) -> Any:
        declared = signature(method)
        parameters = [declared.parameters["self"], *signature(request_type).parameters.values()]
        method.__signature__ = declared.replace(parameters=parameters)
        return method

    return decorate


def at_most(count: int) -> Reader:
    """A rule for `Annotated` lists that refuses a long one before reading its items."""

    def rule(value: object) -> None:
        if isinstance(value, list | tuple | set | frozenset) and len(value) > count:
            raise ValueError(f"has {len(value):,} items; the limit is {count:,}")

    return rule


def problems_of(error: ValueError, *path: str | int) -> list[Problem]:
    """What `error` complains of, seen from `path` above it."""
    if isinstance(error, InvalidArgument):
        return [Problem((*path, *inner), complaint) for inner, complaint in error.problems]
    return [Problem(path, str(error))]


def wrong_type(wanted: str, value: object) -> ValueError:
    """Says what kind of thing was given, and never the value, which may be a secret."""
    kinds = {
        NoneType: "null",
        bool: "true or false",
        int: "a number",
        float: "a number",
        str: "text",
        list: "a list",
        dict: "an object",
    }
    return ValueError(f"must be {wanted}, not {kinds.get(type(value), type(value).__name__)}")


@cache
def _reader(annotation: Any) -> Reader:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        base, rule = arguments
        return _guarded(rule, _reader(base)) if get_origin(base) in (tuple, frozenset) else rule
    if origin in (Union, UnionType):
        present = _reader(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin in (tuple, frozenset):
        return _list_reader(origin, _reader(arguments[0]))
    if origin is dict:
        return _mapping_reader(*map(_reader, arguments))
    if annotation is Any:
        return lambda value: value
    if annotation is bool:
        return _read_bool
    if issubclass(annotation, Enum):
        return _enum_reader(annotation)
    return _record_reader(annotation)


def _guarded(rule: Reader, reader: Reader) -> Reader:
    def read_guarded(value: object) -> object:
        rule(value)
        return reader(value)

    return read_guarded


def _read_bool(value: object) -> bool:
    if not isinstance(value, bool):
        raise wrong_type("true or false", value)
    return value


def _enum_reader(kind: type[Enum]) -> Reader:
    def read_enum(value: object) -> Enum:
        try:
            return kind(value)
        except ValueError:
            raise ValueError(f"must be one of {', '.join(each.value for each in kind)}") from None

    return read_enum


def _list_reader(collect: Reader, read_item: Reader) -> Reader:
    def read_list(value: object) -> object:
        if not isinstance(value, list | tuple | set | frozenset):
            raise wrong_type("a list", value)
        return collect(read_each(enumerate(value), lambda _, item: read_item(item)))

    return read_list


def _mapping_reader(read_key: Reader, read_item: Reader) -> Reader:
    def read_mapping(value: object) -> dict[object, object]:
        if not isinstance(value, dict):
            raise wrong_type("an object", value)
        return dict(read_each(value.items(), lambda key, item: (read_key(key), read_item(item))))

    return read_mapping


def _record_reader(kind: type[msgspec.Struct]) -> Reader:
    fields = msgspec.structs.fields(kind)
    readers = {field.name: _reader(field.type) for field in fields}
    required = {field.name for field in fields if field.required}

    def read_field(key: Any, item: object) -> object:
        if key not in readers:
            hint = did_you_mean(str(key), readers) or f"; the keys are {', '.join(readers)}"
            raise ValueError("is not a known key" + hint)
        return readers[key](item)

    def read_record(value: object) -> msgspec.Struct:
        if not isinstance(value, dict):
            if not isinstance(value, kind):
                raise wrong_type("an object", value)
            value = msgspec.structs.asdict(value)
        try:
            return kind(**{key: readers[key](item) for key, item in value.items()})
        except (KeyError, TypeError, ValueError):
            pass  # Every Check comes through here, so only a bad value pays for the slow reading.
        problems = [Problem((name,), "is required") for name in sorted(required - value.keys())]
        items = read_each(value.items(), read_field, problems)
        return kind(**dict(zip(value, items, strict=True)))

    return read_record


def read_each(
    items: Iterable[tuple[Any, Any]],
    read_one: Callable[[Any, Any], T],
    further_problems: Iterable[Problem] = (),
) -> list[T]:
    results, problems = [], []
    for key, item in items:
        try:
            results.append(read_one(key, item))
        except ValueError as error:
            problems += problems_of(error, key if isinstance(key, int) else str(key))
            if len(problems) >= _MOST_PROBLEMS:
                break
    problems += further_problems
    if problems:
        raise InvalidArgument(problems)
    return results
