"""What a release let programs import and scripts run is still there, and needs nothing more."""

from tests.project.release.comparing import assert_nothing_broke, interface_breaks
from tests.project.release.programs import commands, python_names

CLIENTS = ("authz.client.Client", "authz.client.AsyncClient")
# These signatures read differently, but every call that worked still does.
CHANGED_ON_PURPOSE = {
    *(
        f"{owner}.{method} > arguments > {change}"
        for owner in ("authz.Authority", *CLIENTS)
        for method in ("issue_token", "update_token")
        for change in (
            "scopes > default was 'frozenset()', and is now 'None'",
            "limits > default was '<factory>', and is now '{}'",
        )
    ),
    # `spend` took `**check` and passed it to `check`, whose arguments it now spells out.
    *(f"{owner}.spend > arguments > ** is gone" for owner in CLIENTS),
    *(f"{owner}.spend now requires capability" for owner in CLIENTS),
}


def test_python_names_and_arguments_are_kept(release):
    breaks = interface_breaks(release.run(python_names), python_names.describe())
    assert_nothing_broke(release, [line for line in breaks if line not in CHANGED_ON_PURPOSE])


def test_commands_flags_and_variables_are_kept(release):
    assert_nothing_broke(release, interface_breaks(release.run(commands), commands.describe()))
