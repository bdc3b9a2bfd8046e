"""Describes the public Python API: each name, and what a program may rely on about it."""

import inspect
import json
import pkgutil
from enum import Enum
from importlib import import_module
from inspect import Parameter

import authz.v1

_PROTOCOLS = {
    *("__enter__", "__exit__", "__aenter__", "__aexit__"),
    *("__bool__", "__call__", "__iter__", "__len__"),
}
# These take internal types, so no outside program can call them.
_INTERNAL = {"authz.LimitStatus.of", "authz.UsageEvent.of"}
# gRPC's generator leaves these behind from its version check.
_GENERATOR_NAMES = {"GRPC_GENERATED_VERSION", "GRPC_VERSION", "first_version_is_lower"}


def describe():
    return dict([*_exports(), *_generated_names()])


def _exports():
    for module in map(import_module, ("authz", "authz.client", "authz.scanner")):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield from _class(path, value) if inspect.isclass(value) else [(path, _member(value))]


def _generated_names():
    for found in pkgutil.iter_modules(authz.v1.__path__, "authz.v1."):
        names = [
            name
            for name, value in vars(import_module(found.name)).items()
            if not (name.startswith("_") or name in _GENERATOR_NAMES or inspect.ismodule(value))
        ]
        yield found.name, dict.fromkeys(names, True)


def _class(path, kind):
    if issubclass(kind, Enum):
        yield path, {name: member.value for name, member in kind.__members__.items()}
        return
    facts, inherited = _signature(kind), set(dir(Exception))
    if issubclass(kind, Exception):
        public = [b for b in kind.__mro__ if b.__module__ == "builtins" or _is_exported(b)]
        facts["base classes"] = {base.__name__: True for base in public}
    # A `match` statement takes a record's fields in this order.
    facts["field order"] = {name: n for n, name in enumerate(getattr(kind, "__match_args__", ()))}
    yield path, facts
    for name in sorted(set(dir(kind)) - inherited):
        if name in _PROTOCOLS:
            yield f"{path}.{name}", {}
        elif not name.startswith("_") and f"{path}.{name}" not in _INTERNAL:
            yield f"{path}.{name}", _member(getattr(kind, name))


def _is_exported(kind):
    return kind.__name__ in authz.__all__


def _member(value):
    if callable(value):
        return {"callable": True} | _signature(value)
    return {"value": value} if isinstance(value, str | int) else {"callable": False}


def _signature(function):
    try:
        parameters = [
            p for p in inspect.signature(function).parameters.values() if p.name != "self"
        ]
    except ValueError:  # An exception with the built-in constructor has no signature.
        parameters = []
    arguments, required = {}, []
    for position, parameter in enumerate(parameters):
        if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            arguments["*" if parameter.kind is Parameter.VAR_POSITIONAL else "**"] = {}
            continue
        facts = arguments[parameter.name] = {}
        if parameter.kind is not Parameter.KEYWORD_ONLY:
            facts["position"] = position
        if parameter.kind is not Parameter.POSITIONAL_ONLY:
            facts["use as a keyword"] = True
        if parameter.default is Parameter.empty:
            required.append(parameter.name)
        else:  # A function's repr holds its address, which differs in each process.
            default = parameter.default
            facts["default"] = "a function" if callable(default) else repr(default)
    return {"arguments": arguments, "required": required}


if __name__ == "__main__":
    print(json.dumps(describe()))
