import pytest

from tests.project.release.installed import RELEASES, Release


@pytest.fixture(scope="session", params=RELEASES, ids=lambda source: source.name)
def release(request, tmp_path_factory):
    return Release(request.param, tmp_path_factory.mktemp("release"))
