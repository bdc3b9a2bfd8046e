"""Describes the command line: each command, with its flags, arguments, defaults and variables."""

import json

import click

from authz_server.cli import main


def describe():
    return dict(_commands("authz", main, parent=None))


def _commands(name, command, parent):
    context = click.Context(command, parent, name, **command.context_settings)
    parameters = command.get_params(context)
    positional = [each for each in parameters if isinstance(each, click.Argument)]
    facts = {"required": [max(each.opts, key=len) for each in parameters if each.required]}
    for parameter in parameters:
        position = {"position": positional.index(parameter)} if parameter in positional else {}
        for spelling in (*parameter.opts, *parameter.secondary_opts):
            facts[spelling if spelling.startswith("-") else spelling.upper()] = (
                _parameter(parameter) | position
            )
    yield context.command_path, facts
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from _commands(child, command.get_command(context, child), context)


def _parameter(parameter):
    info = parameter.to_info_dict()
    default, variables = info["default"], info["envvar"] or []
    facts = {
        "number of values": 0 if info.get("is_flag") else info["nargs"],
        "variables": dict.fromkeys([variables] if isinstance(variables, str) else variables, True),
        "choices": dict.fromkeys(info["type"].get("choices", ()), True),
    }
    if not parameter.required:
        facts["default"] = repr(default() if callable(default) else default)
    if parameter.multiple:
        facts["repetition"] = True
    return facts


if __name__ == "__main__":
    print(json.dumps(describe()))
