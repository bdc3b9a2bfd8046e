"""Compares the capabilities that a plugin uses with those that its manifest requests."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from authz.authority.files import FilePath
from authz.errors import InvalidArgument, quoted
from authz.rules.brokers.catalog import Catalog
from authz.rules.brokers.manifest import Manifest, read_manifest
from authz.scanner.arguments import UNCLEAR_MODE
from authz.scanner.sources import TOO_COMPLEX, Plugin, Unjudged, parse
from authz.scanner.table import ALLOWLIST, EXTRA_MODULES, READ, WRITE, Doubt, prefixes
from authz.scanner.uses import Import, Use, printable, uses_in
from authz.values.records import Record
from authz.values.validation import within, wrong_type

_NOT_SCANNED = Doubt(
    "loads code from a folder that is not scanned", "move that code to a scanned folder"
)


class Finding(Record):
    """A use of an unrequested capability, or code that cannot be judged (`capability` is None)."""

    path: str
    line: int
    capability: str | None
    message: str


class _AnyName(Catalog):
    """Accepts every capability name, because the server's configuration may add names.

    A misspelt name grants nothing, so it cannot hide a finding.
    """

    def __contains__(self, name: str) -> bool:
        return True


def scan(
    plugin: FilePath, manifest: dict[str, Any], *, allowed_modules: Iterable[str] = ()
) -> list[Finding]:
    """Scan a .py file or a folder, without running it. Findings are sorted by path and line.

    `allowed_modules`, with their submodules, may be imported without `extra_modules`.
    Raises InvalidArgument for a bad manifest, and for a path that contains no Python.
    """
    declared = read_manifest(manifest, _AnyName())
    allowed = ALLOWLIST | _module_names(allowed_modules)
    if not os.fspath(plugin) or "\0" in os.fspath(plugin):  # Path("") is the current folder
        raise InvalidArgument.at("plugin", "must be the path of a .py file or a folder")
    files = Plugin(Path(plugin))
    uses = [(path, Use(1, "this path", doubt)) for path, doubt in files.doubts.items()]
    uses += [(path, use) for path in files.sources for use in _uses(path, files, allowed)]
    findings = {finding for path, use in uses for finding in _findings_for(path, use, declared)}
    return sorted(findings, key=lambda f: (f.path, f.line, f.capability or "", f.message))


def _module_names(names: Iterable[str]) -> set[str]:
    with within("allowed_modules"):
        if isinstance(names, str):
            raise wrong_type("a list", names)
        listed = list(names)
        for name in listed:
            if not (isinstance(name, str) and all(map(str.isidentifier, name.split(".")))):
                raise ValueError(f"{quoted(str(name))} is not a valid module name")
        return set(listed)


def _uses(path: Path, plugin: Plugin, allowed: frozenset[str]) -> Iterator[Use]:
    allowed |= plugin.modules
    try:
        for use in uses_in(parse(path)):
            if not isinstance(use, Import):
                yield use
            elif plugin.imports_skipped_folder(use.name):
                yield Use(use.line, f"importing {printable(use.name)}", _NOT_SCANNED)
            elif allowed.isdisjoint(prefixes(use.name)) and not use.name.startswith("."):
                yield Use(use.line, f"importing {printable(use.module)}", (EXTRA_MODULES,))
    except Unjudged as error:
        yield Use(error.line, "this file", error.doubt)
    except RecursionError:
        yield Use(1, "this file", TOO_COMPLEX)


def _findings_for(path: Path, use: Use, manifest: Manifest) -> Iterator[Finding]:
    where = os.fsencode(path).decode(errors="backslashreplace")  # A path need not be UTF-8.
    if isinstance(use.needs, Doubt):
        if use.needs != UNCLEAR_MODE or not manifest.requested >= {READ, WRITE}:
            message = f"cannot be judged: {use.subject} {use.needs.reason}; {use.needs.remedy}"
            yield Finding(where, use.line, None, message)
        return
    for capability in set(use.needs) - manifest.requested:
        remedy = (
            "change it from false to true in the manifest"
            if capability in manifest.given_up
            else "request it in the manifest"
        )
        yield Finding(where, use.line, capability, f"{use.subject} needs {capability}; {remedy}")
