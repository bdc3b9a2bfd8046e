"""Runs the application for an admitted request, and notes on its Call how it ended."""

from authz.api.spending import Call
from authz.rules.budgets.events import UsageStatus
from authz.transport.asgi import Application, Message, Receive, Scope, Send
from authz.transport.endings import usage_status
from authz.transport.headers import REQUEST_ID


async def run_observed(
    app: Application, scope: Scope, receive: Receive, send: Send, call: Call, *, has_target: bool
) -> None:
    await app(scope, _watched(receive, call), _observed(send, call))


def _watched(receive: Receive, call: Call) -> Receive:
    async def watch() -> Message:
        message = await receive()
        if message["type"] == "http.disconnect":  # A later error is not the provider's fault.
            call.status = call.status or UsageStatus.UNSPECIFIED
        return message

    return watch


def _observed(send: Send, call: Call) -> Send:
    async def observe(message: Message) -> None:
        if message["type"] == "http.response.start":
            call.status = call.status or usage_status(message["status"])
            echo = REQUEST_ID.encode(), call.decision.request_id.encode()
            message = {**message, "headers": [*message.get("headers", ()), echo]}
        await send(message)

    return observe
