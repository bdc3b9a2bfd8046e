"""The `authz` command."""

import logging

import click

from authz import Authority, AuthzError

from ..addresses import Address
from ..serve import serve as run_server


@click.group()
@click.version_option(package_name="authz-authority")
def main() -> None:
    """One authority for capabilities, user consent and exact daily budgets."""


@main.command(context_settings={"auto_envvar_prefix": "AUTHZ", "show_default": True})
@click.option("--listen", type=Address.parse, default="127.0.0.1:50051", metavar="HOST:PORT")
@click.option("--db", default="authz.db", metavar="PATH", help="The SQLite file.")
@click.option("--tokens", metavar="FILE", help="Tenants' tokens, reloaded on change.")
@click.option("--config", metavar="FILE", help="authz.toml, reloaded on change.")
def serve(listen: Address, db: str, tokens: str | None, config: str | None) -> None:
    """Run the server."""
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    try:
        with Authority(db, tokens=tokens, config=config) as authority:
            run_server(authority, listen)
    except AuthzError as error:
        raise click.UsageError(str(error)) from None
