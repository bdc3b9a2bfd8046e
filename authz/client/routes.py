"""Routes as a bridge writes them: "POST /brokers/{broker_id}/rooms"."""

import re

from authz.errors import InvalidArgument

_ROUTE = re.compile(r"([A-Z]+|\*) +(/\S*)")
# As Starlette has them. A wider pattern could make public what a later route guards.
_CONVERTERS = {None: "[^/]+", "str": "[^/]+", "int": "[0-9]+", "path": ".*"}
_PARAMETER = re.compile(r"\{(\w+)(?::(str|int|path))?\}")


def compile_route(route: str) -> re.Pattern[str]:
    """A pattern for "METHOD /path", whose named groups are the path's parameters."""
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
