import subprocess

from tests.support.programs import ROOT, program


def test_buf_finds_no_breaking_change(release):
    command = [program("buf"), "breaking", "--against", release.protos]
    result = subprocess.run(command, cwd=ROOT / "protos", capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
