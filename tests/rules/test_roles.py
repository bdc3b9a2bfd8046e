import random
from fnmatch import fnmatchcase

import pytest

from authz import InvalidArgument, PermissionRegistry


@pytest.fixture
def registry():
    registry = PermissionRegistry()
    registry.register(
        "b", {"owner": {"caps": []}, "guest": {"caps": []}, "issuer": {"caps": ["task.*"]}}
    )
    return registry


@pytest.mark.parametrize(
    ("role", "capability", "allowed"),
    [
        ("admin", "room.members.add", True),
        ("admin", "room", False),
        ("admin", "rooms.read", False),
        ("admin", "Room.create", False),
        ("admin", "room.*", False),
        ("issuer", "task.publish", True),
        ("guest", "room.read", False),
        ("owner", "anything", True),
        ("room.owner", "anything", True),
        ("owner", "", False),
        ("stranger", "room.read", False),
    ],
)
def test_check(registry, role, capability, allowed):
    assert registry.check("b", role, capability) is allowed


def test_an_unknown_broker_has_no_roles_and_no_owner(registry):
    assert not registry.check("other", "owner", "room.read")
    assert registry.list_roles("other") == registry.list_caps("other", "owner") == []


def test_roles_are_laid_over_the_ladder(registry):
    assert registry.list_roles("b") == ["owner", "admin", "mod", "member", "guest", "issuer"]
    assert registry.list_caps("b", "issuer") == ["task.*"]
    assert registry.list_caps("b", "owner") == ["*"]


def test_registering_again_replaces_the_roles_unless_they_are_malformed(registry):
    with pytest.raises(InvalidArgument, match=r"role_defs\.issuer\.caps"):
        registry.register("b", {"issuer": {"caps": "*"}})
    assert registry.check("b", "issuer", "task.publish")
    registry.register("b", {})
    assert not registry.check("b", "issuer", "task.publish")


def test_patterns_match_as_fnmatch_does():
    draw, registry, matched = random.Random(1), PermissionRegistry(), 0
    for _ in range(300):
        parts = ["a", "b", ".", "*", "?", "[ab]", "[!a]", "+"]
        patterns = ["".join(draw.choices(parts, k=draw.randint(1, 4))) for _ in range(3)]
        registry.register("b", {"r": {"caps": patterns}})
        for _ in range(10):
            name = "".join(draw.choices("ab.+", k=draw.randint(1, 4)))
            expected = any(fnmatchcase(name, pattern) for pattern in patterns)
            assert registry.check("b", "r", name) is expected, (patterns, name)
            matched += expected
    assert 300 < matched < 2700
