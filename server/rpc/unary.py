"""Unary calls, taken as streams of one message. On the wire the two are the same.

grpcio would wait for the message on one of our threads before the handler began, so callers with
no key could hold every thread just by sending none.
"""

from collections.abc import Callable, Iterator
from typing import Any

import grpc

from authz import InvalidArgument
from authz.errors import Problem

from ..dispatch.admission import Pool

Messages = Iterator[bytes]


def unary_handler(
    handle: Callable[[Messages, grpc.ServicerContext], bytes], pool: Pool
) -> "grpc.RpcMethodHandler[Any, Any]":
    handle.experimental_thread_pool = pool  # type: ignore[attr-defined]
    return grpc.stream_unary_rpc_method_handler(handle)


def request_in(messages: Messages) -> bytes:
    """Waits for it, so admit the caller first."""
    try:
        return next(messages)
    except (StopIteration, grpc.RpcError):
        raise InvalidArgument([Problem((), "the call ended before its request came")]) from None
