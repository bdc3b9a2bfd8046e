import pytest

from tests.project.release.programs import client_calls
from tests.support.servers import Server


@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_the_released_client_works_with_todays_server(release, tmp_path, clock, keys, flavour):
    with Server(tmp_path, clock=clock, keys=keys) as server:
        assert release.run(client_calls, server.address, "key-admin", flavour) == {"not called": []}
