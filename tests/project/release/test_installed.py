"""If a release's process imported today's code, the other tests would compare it with itself."""

import os
import subprocess
from pathlib import Path

from tests.project.release.programs import origin
from tests.support.programs import ROOT


def test_a_program_imports_the_release(release):
    assert [Path(file).parents[1] for file in release.run(origin)] == [release.folder] * 2


def test_the_command_imports_the_release(release):
    verbose = {**os.environ, "PYTHONVERBOSE": "1"}  # Python then lists each file that it imports.
    result = subprocess.run(
        [release.command, "--help"], cwd=ROOT, env=verbose, capture_output=True, text=True
    )
    assert result.returncode == 0
    for package in ("authz", "authz_server"):
        assert str(release.folder / package / "__init__.py") in result.stderr
