import os
import shutil
import subprocess
import sys

import pytest

from authz.client import Client
from tests.support.programs import ROOT
from tests.support.proxies import http_client
from tests.support.servers import Server

pytestmark = pytest.mark.skipif(not os.environ.get("CI"), reason="installs packages; set CI=true")


def run(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture
def source(tmp_path):
    """A repository of the work tree's files, with nothing that git ignores."""
    source = tmp_path / "source"
    for name in run(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT
    ).splitlines():
        if (ROOT / name).exists():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    git = "git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"
    for arguments in (["init", "--quiet"], ["add", "--all"], ["commit", "--quiet", "-m", "All"]):
        run(*git, *arguments)
    return source


@pytest.mark.parametrize("form", ["wheel", "git URL"])
def test_an_install_with_no_extras_serves_a_check(tmp_path, source, form):
    requirement = f"git+{source.as_uri()}"
    if form == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, source)
        (requirement,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", tmp_path / "clean")
    run(tmp_path / "clean/bin/pip", "install", "--quiet", "--no-compile", requirement)

    def modules(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.py*") if path.suffix != ".pyc"}

    (installed,) = tmp_path.glob("clean/lib/*/site-packages")
    assert modules(installed / "authz") == modules(source / "authz")
    assert modules(installed / "authz_server") == modules(source / "server")
    with (
        Server(tmp_path, command=tmp_path / "clean/bin/authz", http=True) as server,
        Client(server.address) as client,
        http_client(server.url) as http,
    ):
        client.register(broker_id="b", manifest={})
        assert client.check(broker_id="b", capability="theme")
        assert http.get("/metrics").is_success
