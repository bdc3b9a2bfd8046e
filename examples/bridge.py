"""A small bridge: it installs brokers, records consent, and guards its routes.

    AUTHZ_SERVER=127.0.0.1:50051 uvicorn --app-dir examples bridge:app

docs/build-a-bridge.md walks through it. It has no login. A real bridge lets only its user install
and consent, and takes the calling broker and role from its own session.
"""

import os
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Scope

from authz import AuthzError, Broker, InvalidArgument, Unavailable
from authz.client import PUBLIC, AsyncClient, AuthzMiddleware

authority = AsyncClient(
    os.environ.get("AUTHZ_SERVER", "127.0.0.1:50051"), key=os.environ.get("AUTHZ_KEY")
)


async def json_of(request: Request) -> Any:
    """The body, which must be an object. The client validates the values that it is given."""
    return msgspec.json.decode(await request.body(), type=dict)


def prompt(broker: Broker) -> Response:
    """What to show the user, and the hash to send back with their answer."""
    unanswered = [
        {"name": each.name, "risk_level": each.risk_level, "description": each.description}
        for each in broker.capabilities
        if each.requested and not each.default and each.approved is None
    ]
    own_roles = (broker.manifest or {}).get("role_defs") or {}
    shown = {
        "capability_hash": broker.capability_hash,
        "state": broker.state,
        "capabilities": unanswered,
        "refused": [each.name for each in broker.capabilities if each.approved is False],
        "roles": {role.name: role.caps for role in broker.roles if role.name in own_roles},
        # Any approval accepts these too, so the user must see them.
        "widened_roles": broker.widened_roles,
        "widened_hosts": broker.widened_hosts,
        "hosts": ["*"] if broker.any_host else broker.hosts,  # where `network` would lead
    }
    return JSONResponse(msgspec.to_builtins(shown))


async def preview(request: Request) -> Response:
    broker = await authority.preview_register(
        broker_id=request.path_params["broker_id"], manifest=await json_of(request)
    )
    return prompt(broker)


async def install(request: Request) -> Response:
    """With a preview's hash, the manifest and the user's answers take effect together."""
    if "approve" in request.query_params and not request.query_params.get("hash"):
        raise InvalidArgument.at("hash", "is required to approve; show the user a preview first")
    broker = await authority.register(
        broker_id=request.path_params["broker_id"],
        manifest=await json_of(request),
        approve=request.query_params.getlist("approve"),
        refuse=request.query_params.getlist("refuse"),
        capability_hash=request.query_params.get("hash"),
    )
    return prompt(broker)


async def consent(request: Request) -> Response:
    answer = await json_of(request)
    broker = await authority.consent(
        broker_id=request.path_params["broker_id"],
        capabilities=answer.get("capabilities", ()),
        approved=answer.get("approved"),
        capability_hash=answer.get("capability_hash"),
    )
    return JSONResponse({"state": broker.state})


async def create_room(request: Request) -> Response:
    return JSONResponse({"room": await json_of(request)}, 201)


async def delete_room(request: Request) -> Response:
    return JSONResponse({"deleted": request.path_params["room"]})


async def search(request: Request) -> Response:
    results = request.query_params.get("q", "").split()
    request.state.authz.units = len(results)  # reported once the response has been sent
    return JSONResponse({"tenant": request.state.authz.decision.tenant, "results": results})


def identify(scope: Scope) -> dict[str, str]:
    return {"role": Headers(scope=scope).get("x-role", "guest")}


async def refuse(request: Request, error: Exception) -> Response:
    return JSONResponse({"error": str(error)}, 503 if isinstance(error, Unavailable) else 400)


app = Starlette(
    routes=[
        Route("/brokers/{broker_id}", install, methods=["PUT"]),
        Route("/brokers/{broker_id}/preview", preview, methods=["POST"]),
        Route("/brokers/{broker_id}/consent", consent, methods=["POST"]),
        Route("/brokers/{broker_id}/rooms", create_room, methods=["POST"]),
        Route("/brokers/{broker_id}/rooms/{room}", delete_room, methods=["DELETE"]),
        Route("/brokers/{broker_id}/search", search),
    ],
    middleware=[
        Middleware(
            AuthzMiddleware,
            client=authority,
            identify=identify,
            routes={
                "PUT /brokers/{broker_id}": PUBLIC,
                "POST /brokers/{broker_id}/consent": PUBLIC,
                "POST /brokers/{broker_id}/preview": PUBLIC,
                # The user must consent to the capability, and the role must have the action.
                "POST /brokers/{broker_id}/rooms": {
                    "capability": "rooms.write",
                    "action": "room.create",
                },
                "DELETE /brokers/{broker_id}/rooms/{room}": {
                    "capability": "rooms.delete",
                    "action": "room.delete",
                },
                "GET /brokers/{broker_id}/search": "search:web",
            },
        )
    ],
    exception_handlers={AuthzError: refuse, msgspec.DecodeError: refuse},
)
