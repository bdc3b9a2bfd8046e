"""What a release let programs import and scripts run is still there, and needs nothing more."""

from tests.project.release.comparing import assert_nothing_broke, interface_breaks
from tests.project.release.programs import commands, python_names

CHANGED_ON_PURPOSE = {
    # None still means "keep the scopes", so a call that leaves them out works as before.
    f"{owner}.update_token > arguments > scopes > default was 'frozenset()', and is now 'None'"
    for owner in ("authz.Authority", "authz.client.Client", "authz.client.AsyncClient")
}


def test_python_names_and_arguments_are_kept(release):
    breaks = interface_breaks(release.run(python_names), python_names.describe())
    assert_nothing_broke(release, [line for line in breaks if line not in CHANGED_ON_PURPOSE])


def test_commands_flags_and_variables_are_kept(release):
    assert_nothing_broke(release, interface_breaks(release.run(commands), commands.describe()))
