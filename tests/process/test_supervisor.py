import os
import re
import signal

from tests.support.programs import eventually
from tests.support.servers import Server


def test_a_worker_is_not_replaced_by_one_on_an_empty_store(tmp_path):
    with Server(tmp_path, workers=2) as server:
        worker = eventually(lambda: re.search(r"worker 0 is process (\d+)", server.log))
        for file in tmp_path.glob("authz.db*"):
            file.unlink()
        os.kill(int(worker[1]), signal.SIGKILL)
        assert server.process.wait(20) == 2
        assert "was deleted or replaced; restore it" in server.log
    assert not (tmp_path / "authz.db").exists()
