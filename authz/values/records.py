"""The plain, frozen values that rules, store and front doors hand to each other."""

from typing import dataclass_transform

import msgspec


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """As JSON, a field at its default is left out, the way protobuf leaves it out."""
