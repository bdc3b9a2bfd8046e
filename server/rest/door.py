"""The HTTP server: Starlette on uvicorn, in a thread beside gRPC."""

import threading
import time

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from authz import FailedPrecondition
from authz.headers import REQUEST_ID, given_request_id

from ..addresses import Address
from ..desk import Desk
from ..settings import Settings
from ..threads import SheddingPool
from . import forward_auth, monitoring, v1, workshop
from .endpoints import json_response

ENDPOINTS = (*v1.ENDPOINTS, *forward_auth.ENDPOINTS, *workshop.ENDPOINTS, *monitoring.ENDPOINTS)

_THREADS = 128
_BACKLOG = 2048
# Longer than nginx keeps an idle connection, so that it is the one to close.
_KEEP_ALIVE_SECONDS = 75


def application(desk: Desk) -> Starlette:
    async def no_route(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        body = {"error": {"code": "UNIMPLEMENTED", "message": "no route has this method and path"}}
        response = json_response(body, error.status_code)
        response.headers.update(error.headers or {})
        response.headers[REQUEST_ID] = given_request_id(request.headers) or next(desk.request_ids)
        return response

    pool = SheddingPool("authz-http", threads=_THREADS, backlog=_BACKLOG)
    app = Starlette(
        routes=[endpoint.route(desk, pool) for endpoint in ENDPOINTS],
        exception_handlers={HTTPException: no_route},
    )
    app.router.redirect_slashes = False  # It would repeat a Host that nobody has checked.
    return app


class HttpDoor:
    def __init__(self, desk: Desk, address: Address, settings: Settings) -> None:
        tls = settings.tls
        self._server = uvicorn.Server(
            uvicorn.Config(
                application(desk),
                loop="uvloop",
                http="httptools",
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,  # A query string can hold anything.
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
                ssl_context_factory=(lambda *_: tls.context()) if tls else None,
            )
        )
        listener = address.listen(shared=settings.workers > 1)
        self._thread = threading.Thread(
            target=self._server.run, args=([listener],), name="authz-http", daemon=True
        )
        self._thread.start()
        while not self._server.started:
            if not self._thread.is_alive():
                raise FailedPrecondition(f"cannot serve HTTP on {address}")
            time.sleep(0.005)

    def stop(self, grace_seconds: float) -> None:
        self._server.should_exit = True
        self._thread.join(grace_seconds)
