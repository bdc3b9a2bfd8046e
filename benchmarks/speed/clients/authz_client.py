"""Asks through `AsyncClient`. Arguments: the server's address and a key."""

import asyncio
import sys

from authz.client import AsyncClient
from benchmarks.speed.clients.asking import answer_orders


async def main(address: str, key: str) -> None:
    async with AsyncClient(address, key=key) as client:

        async def check(broker_id: str, role: str, capability: str) -> bool:
            decision = await client.check(broker_id=broker_id, role=role, capability=capability)
            return decision.allowed

        await answer_orders(check)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
