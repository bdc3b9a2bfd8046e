"""The blocking client and the asyncio one. They differ only in how they wait."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import cached_property
from typing import Any, Self

import grpc

from authz.client.exchange import Exchange
from authz.client.operations import Operations
from authz.client.spending import Call, reporting
from authz.errors import InvalidArgument
from authz.transport.headers import KEY

_OPTIONS = (
    ("grpc.max_receive_message_length", 64 * 1024 * 1024),
    # By default the wait grows to two minutes, and every call in it is refused.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
)


class _Configured(Operations):
    def __init__(
        self,
        address: str = "127.0.0.1:50051",
        *,
        key: str | None = None,
        credentials: grpc.ChannelCredentials | None = None,
        timeout: float = 5,
    ) -> None:
        """`address` is HOST:PORT or unix:PATH, and `credentials` turn TLS on.

        `timeout` is each call's deadline in seconds, retries included. A call that gets no answer
        raises Unavailable; it never returns an allow.
        """
        if key and not (key.isascii() and key.isprintable()):
            raise InvalidArgument.at("key", "must be printable ASCII; has it a line break?")
        self.timeout = timeout
        self._address, self._credentials = address, credentials
        self._metadata = ((KEY, key),) if key else ()

    def _connect(self, library: Any) -> Any:
        if self._credentials:
            return library.secure_channel(self._address, self._credentials, _OPTIONS)
        return library.insecure_channel(self._address, _OPTIONS)


class Client(_Configured):
    """Blocks, and may be shared between threads."""

    @contextmanager
    def spend(self, **check: Any) -> Iterator[Call]:
        """Check, time the block and report it, also if it raises. A denial raises Denied."""
        call, error = Call(self.check(**check).require()), None
        try:
            yield call
        except BaseException as raised:
            error = raised
            raise
        finally:
            if call.decision.reservation_id:
                with reporting(call, error) as report:
                    self.usage(**report)

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @cached_property
    def _channel(self) -> Any:
        return self._connect(grpc)

    def _send(self, exchange: Exchange) -> Any:
        send = self._channel.unary_unary(exchange.rpc.path)
        for pause, timeout in exchange.tries():
            if pause:
                time.sleep(pause)
            try:
                return exchange.result(send(exchange.payload, timeout, self._metadata))
            except grpc.RpcError as failure:
                exchange.failed(failure)
        raise exchange.error


class AsyncClient(_Configured):
    """For asyncio. It belongs to the event loop on which it is first used."""

    @asynccontextmanager
    async def spend(self, **check: Any) -> AsyncIterator[Call]:
        """Check, time the block and report it, also if it raises. A denial raises Denied."""
        call, error = Call((await self.check(**check)).require()), None
        try:
            yield call
        except BaseException as raised:
            error = raised
            raise
        finally:
            if call.decision.reservation_id:
                with reporting(call, error) as report:
                    await asyncio.shield(self.usage(**report))

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @cached_property
    def _channel(self) -> Any:
        return self._connect(grpc.aio)

    async def _send(self, exchange: Exchange) -> Any:
        send = self._channel.unary_unary(exchange.rpc.path)
        for pause, timeout in exchange.tries():
            await asyncio.sleep(pause)
            try:
                reply = await send(exchange.payload, timeout=timeout, metadata=self._metadata)
                return exchange.result(reply)
            except grpc.RpcError as failure:
                exchange.failed(failure)
        raise exchange.error
