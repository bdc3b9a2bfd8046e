"""Asks through Cerbos's asyncio gRPC client. Argument: the server's address."""

import asyncio
import sys
from collections.abc import Awaitable

from cerbos.engine.v1.engine_pb2 import Principal, Resource
from cerbos.sdk.grpc.client import AsyncCerbosClient

from benchmarks.speed.clients.asking import answer_orders


async def main(address: str) -> None:
    async with AsyncCerbosClient(address) as client:

        def check(broker_id: str, role: str, capability: str) -> Awaitable[bool]:
            principal = Principal(id="user", roles=[role])
            return client.is_allowed(capability, principal, Resource(kind=broker_id, id="0"))

        await answer_orders(check)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
