"""Typed gRPC clients, and middleware for bridges. Nothing here loads the store or the server."""

from authz.client.clients import AsyncClient, Client
from authz.client.middleware import PUBLIC, AuthzMiddleware
from authz.client.spending import Call

__all__ = ["PUBLIC", "AsyncClient", "AuthzMiddleware", "Call", "Client"]
