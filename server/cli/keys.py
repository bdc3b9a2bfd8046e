"""`authz keys new`. Only a key's hash is written down."""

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
    """Make callers' keys."""


@keys.command()
@click.option("--name", required=True, help="Who will hold it, for logs and the audit trail.")
@click.option("--role", required=True, type=click.Choice(list(ROLES)), help="What it may do.")
@setting("--keys", "Add it to this keys file, which is made if need be.", type=FILE)
@with_output
def new(out: Output, name: str, role: str, keys: str | None) -> None:
    """Make a key. It is shown this once."""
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
        out.note(
            f"That is the key. Its hash is now in {keys}."
            if keys
            else f"That is the key. Put this in the keys file: {json.dumps({'keys': entry})}"
        )


def _add(path: Path, entry: dict[str, dict[str, str]]) -> None:
    """Replaces the file whole, so that a running server never reads half of it."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # or, of two keys made at once, one would be lost
        present = {}
        if path.exists():
            load(path, parse_keys)
            present = load(path, parse_json)["keys"]
        with NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
            draft.write(json.dumps({"keys": present | entry}, indent=2) + "\n")
        if path.exists():
            shutil.copymode(path, draft.name)
        Path(draft.name).replace(path)
    finally:
        os.close(folder)
