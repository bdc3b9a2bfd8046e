"""Turns a declared signature into a method that parses its arguments into a request record."""

import warnings
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, TypeVar, cast

from authz.rules.requests import BatchCheckRequest, read_check
from authz.transport.http_guard import null_identities
from authz.values.decision import CheckRequest, Question
from authz.values.records import Request
from authz.values.validation import reader_of

Method = TypeVar("Method", bound=Callable[..., Any])


def takes(kind: type[Request[Any]], then: str = "_perform") -> Callable[[Method], Method]:
    """Implements a method: it reads its arguments as a `kind`, and passes that to `self.<then>`.

    The declared signature is for editors, type checkers and `help()`. Python never binds it, so a
    misspelt or missing argument raises InvalidArgument with a hint, as it does over HTTP.
    """
    parse = read_check if kind is CheckRequest else reader_of(kind)
    is_check, is_batch = issubclass(kind, Question), kind is BatchCheckRequest

    def implement(declaration: Method) -> Method:
        @wraps(declaration)
        def method(self: object, /, **arguments: Any) -> object:
            request = parse(arguments)
            if is_check and not all(arguments.values()):
                _warn_of_skipped_stages(arguments)
            elif is_batch:
                for check in arguments.get("checks", ()):
                    if isinstance(check, dict) and not all(check.values()):
                        _warn_of_skipped_stages(check)
            return getattr(self, then)(request)

        return cast(Method, method)

    return implement


def _warn_of_skipped_stages(check: Mapping[str, object]) -> None:
    """HTTP refuses these nulls. Python only warns, because released programs may rely on them."""
    for name in null_identities(check):
        warnings.warn(
            f"{name}=None skips the {name.removesuffix('_id')} stage. If it stands for a missing "
            "value, deny the request; if skipping is meant, leave the argument out.",
            stacklevel=3,
        )
