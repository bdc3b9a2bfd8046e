"""Compiles the middleware's route patterns, such as "POST /brokers/{broker_id}/rooms"."""

import re

from authz.errors import InvalidArgument

_ROUTE = re.compile(r"([A-Z]+|\*) +(/\S*)")
# These match what Starlette's converters match. With a wider pattern, a public route could capture
# a request that a later route should guard.
_CONVERTERS = {None: "[^/]+", "str": "[^/]+", "int": "[0-9]+", "path": ".*"}
_PARAMETER = re.compile(r"\{(\w+)(?::(str|int|path))?\}")


def compile_route(route: str) -> re.Pattern[str]:
    """Returns a regex that matches "METHOD /path", with a named group for each path parameter."""
    parts = _ROUTE.fullmatch(route)
    if not parts or {"{", "}"} & set(_PARAMETER.sub("", parts[2])):
        raise InvalidArgument.at(route, 'must be like "GET /a/{name}/{id:int}" or "* /{rest:path}"')
    method, path = parts.groups()
    names = [name for name, _ in _PARAMETER.findall(path)]
    if len(set(names)) < len(names) or not all(map(str.isidentifier, names)):
        raise InvalidArgument.at(route, "must give each parameter a Python name of its own")
    pattern, position = {"*": "[A-Z]+", "GET": "(?:GET|HEAD)"}.get(method, method) + " ", 0
    for parameter in _PARAMETER.finditer(path):
        pattern += re.escape(path[position : parameter.start()])
        pattern += f"(?P<{parameter[1]}>{_CONVERTERS[parameter[2]]})"
        position = parameter.end()
    return re.compile(pattern + re.escape(path[position:]))
