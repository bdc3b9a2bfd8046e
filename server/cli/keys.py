"""`authz keys new`. The keys file stores only the key's hash."""

import fcntl
import json
import os
import secrets
import shutil
from pathlib import Path
from tempfile import NamedTemporaryFile

import click

from authz import FailedPrecondition
from authz.authority.files import load
from authz.rules.tenants.tokens import digest_of
from authz.values.formats import parse_json
from authz.values.validation import read

from ..dispatch.callers import HASHED, ROLES, Caller, parse_keys
from .options import FILE, setting
from .output import Output, with_output


@click.group()
def keys() -> None:
    """Create caller keys."""


@keys.command()
@click.option("--name", required=True, help="The caller's name in logs and the audit trail.")
@click.option("--role", required=True, type=click.Choice(list(ROLES)), help="The caller's role.")
@setting("--keys", "Add the key to this keys file, creating the file if needed.", type=FILE)
@with_output
def new(out: Output, name: str, role: str, keys: str | None) -> None:
    """Create a key. The key is shown only once."""
    key, caller = "azk_" + secrets.token_urlsafe(32), {"name": name, "role": role}
    read(Caller, caller)
    entry = {HASHED + digest_of(key): caller}
    if keys:
        try:
            _add(Path(keys).resolve(), entry)
        except OSError as error:
            raise FailedPrecondition(f"cannot write {keys}: {error.strerror}") from None
    if not out.as_json({"key": key, "keys": entry}):
        click.echo(key)
        out.note("The key cannot be shown again.")
        out.note(
            f"Its hash was added to {keys}."
            if keys
            else f"Put this in the keys file: {json.dumps({'keys': entry})}"
        )


def _add(path: Path, entry: dict[str, dict[str, str]]) -> None:
    """Replaces the file atomically, so that a running server never reads a partial file."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # Without the lock, concurrent runs would lose keys.
        existing = {}
        if path.exists():
            load(path, parse_keys)
            existing = load(path, parse_json)["keys"]
        with NamedTemporaryFile("w", dir=path.parent, delete=False) as temporary:
            temporary.write(json.dumps({"keys": existing | entry}, indent=2) + "\n")
        if path.exists():
            shutil.copymode(path, temporary.name)
        Path(temporary.name).replace(path)
    finally:
        os.close(folder)
