"""How a guarded call ended, for the middleware, Envoy's access log and `spend`."""

from http import HTTPStatus

from authz.rules.budgets.events import UsageStatus


def usage_status(http_status: int) -> UsageStatus:
    """How a call ended, judging by its HTTP status. Zero means that there was no response."""
    if http_status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return UsageStatus.UPSTREAM_ERROR
    if http_status >= HTTPStatus.BAD_REQUEST:
        return UsageStatus.CLIENT_ERROR
    return UsageStatus.OK if http_status else UsageStatus.UNSPECIFIED
