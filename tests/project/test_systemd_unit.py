"""The example unit. Its commands run here as systemd would run them, but with no sandbox."""

import re
import shlex
import shutil
import subprocess

import trustme

from tests.support.programs import EXAMPLES, eventually, free_port, program
from tests.support.proxies import http_client
from tests.support.servers import AUTHZ, Server

UNIT = (EXAMPLES / "authz.service").read_text().replace("/opt/authz/bin/authz", AUTHZ)


def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    (tmp_path / "authz.service").write_text(UNIT)
    verify = program("systemd-analyze"), "verify", tmp_path / "authz.service"
    verified = subprocess.run(verify, capture_output=True, text=True)
    assert verified.returncode == 0, verified.stderr
    assert "authz.service" not in verified.stderr  # A misspelt setting is only a warning.


def test_the_unit_starts_a_server_that_reloads_and_drains(tmp_path, keys):
    def settings(name):
        text = re.sub("%([SE])", rf"{tmp_path}/\1", UNIT.replace("\\\n", " "))
        return re.findall(f"(?m)^{name}=(.*)", text)

    etc, state = tmp_path / "E/authz", tmp_path / "S" / settings("StateDirectory")[0]
    for folder in (etc, state):
        folder.mkdir(parents=True)
    keys_file = shutil.copy(keys, etc)
    (etc / "authz.toml").write_text("[plans.free]")
    certificate = trustme.CA().issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(etc / "tls.crt")
    certificate.private_key_pem.write_to_path(etc / "tls.key")

    start = re.sub(r"0\.0\.0\.0:\d+", lambda _: f"127.0.0.1:{free_port()}", *settings("ExecStart"))
    command, verb, *flags = shlex.split(start)
    assert verb == "serve"
    flags = dict(flag.removeprefix("--").split("=") for flag in flags)
    with (
        Server(tmp_path, command=command, **flags) as server,
        http_client(server.url.replace("http", "https")) as http,
    ):
        assert http.get("/readyz").is_success
        assert http.get("/console").status_code == 401
        assert (state / "authz.db").exists()

        def status_for_a_viewer():
            return http.get("/v1/tenants", headers={"x-authz-key": "key-viewer"}).status_code

        assert status_for_a_viewer() == 200
        subprocess.run([AUTHZ, "keys", "revoke", "the-viewer", "--keys", keys_file], check=True)
        eventually(lambda: status_for_a_viewer() == 401)
        reload = settings("ExecReload")[0].replace("$MAINPID", str(server.process.pid))
        subprocess.run(reload, shell=True, check=True)
        eventually(lambda: "on SIGHUP" in server.log)
        server.process.terminate()
        eventually(lambda: http.get("/readyz").status_code == 503)
        assert server.process.wait(30) == 0
