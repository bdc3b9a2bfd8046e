"""The `authz` command."""

import logging
from typing import Any

import click
from click.shell_completion import get_completion_class

from authz import AuthzError, InvalidArgument

from . import brokers, checking, consent, keys, limits, offline, serving, tokens, usage
from .output import ERROR, inert


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except InvalidArgument as error:
            place = f"{error.source}: " if error.source else ""
            complaints = [f"{place}{problem}" for problem in error.problems]
        except AuthzError as error:
            complaints = [str(error)]
        except (click.Abort, KeyboardInterrupt):  # Click's own status for these would mean denied.
            complaints = ["interrupted"]
        for complaint in complaints:
            click.echo(f"Error: {inert(complaint)}", err=True)
        raise click.exceptions.Exit(ERROR)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(package_name="authz-authority")
def main() -> None:
    """One authority for capabilities, user consent and exact daily budgets.

    Commands reach the server at AUTHZ_SERVER with the key in AUTHZ_KEY. They exit with 0 for
    allowed or done, 1 for denied or faulty, and 2 for an error.
    """
    logging.getLogger("authz").addHandler(logging.NullHandler())


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a completion script for your shell to source."""
    if kind := get_completion_class(shell):
        click.echo(kind(main, {}, "authz", "_AUTHZ_COMPLETE").source())


for _command in (
    *(serving.serve, serving.backup, serving.migrate, keys.keys),
    *(brokers.register, brokers.unregister, brokers.brokers, brokers.capabilities, brokers.changes),
    *(consent.consent, checking.check, checking.explain, tokens.tokens),
    *(limits.limits, usage.usage, offline.validate, offline.test, offline.scan, completion),
):
    main.add_command(_command)
