"""The types of arguments. Wherever a record is accepted, so is a dict with the same keys."""

from collections.abc import Mapping, Set
from datetime import date, datetime
from typing import Any

from authz.rules.budgets.events import Attempt
from authz.rules.budgets.limits import Limit
from authz.values.decision import Browser, BrowserOwner, CheckRequest, Target

# Not Iterable[str], which would let a type checker accept one name where a list is needed.
Names = list[str] | tuple[str, ...] | Set[str]
Fields = Mapping[str, Any]
TimeArgument = datetime | str  # with a time zone; text is ISO 8601
DayArgument = date | str  # text is YYYY-MM-DD

AttemptArgument = Attempt | Fields
BrowserArgument = Browser | Fields
BrowserOwnerArgument = BrowserOwner | Fields
CheckArgument = CheckRequest | Fields
LimitArgument = Limit | Fields
TargetArgument = Target | Fields
