"""Compares what a release gave with what today's code gives. Additions pass."""

import pytest

# These are written for people, who do not need the same wording.
PROSE = {"message", "description", "warnings"}


def losses(released, today, path="", *, reworded=()):
    """Yields a line for each value in `released` that `today` lacks or has changed.

    A dict may gain keys. A key in `reworded` must still be there, with any value.
    """
    if isinstance(released, dict) and isinstance(today, dict):
        for key, value in released.items():
            place = f"{path} > {key}" if path else key
            if key not in today:
                yield f"{place} is gone"
            elif key not in reworded:
                yield from losses(value, today[key], place, reworded=reworded)
    elif isinstance(released, list) and isinstance(today, list):
        if len(released) != len(today):
            yield f"{path} had {len(released)} items, and now has {len(today)}"
            return
        for index, pair in enumerate(zip(released, today, strict=True)):
            yield from losses(*pair, f"{path}[{index}]", reworded=reworded)
    elif released != today:
        yield f"{path} was {released!r}, and is now {today!r}"


def new_requirements(released, today):
    """Yields a line for each argument that a released function or command did not require."""
    for name, before in released.items():
        for argument in today.get(name, {}).get("required", ()):
            if argument not in before.get("required", ()):
                yield f"{name} now requires {argument}"


def interface_breaks(released, today):
    """Compares two results of `python_names.describe`, or of `commands.describe`."""
    offered = {
        name: {key: value for key, value in facts.items() if key != "required"}
        for name, facts in released.items()
    }
    return [*losses(offered, today), *new_requirements(released, today)]


def assert_nothing_broke(release, breaks):
    """Fails with every line, where a plain assert would show only the first."""
    __tracebackhide__ = True
    if breaks := list(breaks):
        pytest.fail("\n  ".join([f"this breaks users of {release.version}:", *breaks]))
