"""Which dotted names an expression may stand for: after `import os as o`, `o.stat` is `os.stat`."""

import ast

from authz.scanner.scopes import OWN, UNKNOWN, Scopes, Value, Variable, alternatives
from authz.scanner.table import PATH, PATHS, RETURNS, SENSITIVE, SYNONYMS, rule_for

_MOST_MEANINGS = 256
_WORTH_FOLLOWING = SENSITIVE | {"typing", "typing_extensions"}
# Modules that many others import, and so offer as an attribute: `shutil.os`, `random._os`.
_PASSED_ON = {"os": "os", "_os": "os", "sys": "sys", "_sys": "sys", "builtins": "builtins"}
_SAME_ITEMS = {f"builtins.{name}" for name in ("list", "reversed", "set", "sorted", "tuple")}


class Names:
    """Raises RecursionError for source that is too involved to follow."""

    def __init__(self, tree: ast.Module) -> None:
        self.scopes = Scopes(tree)
        self._known: dict[Value | Variable, set[str]] = {}

    def of(self, subject: Value | Variable) -> set[str]:
        if subject in self._known:
            return self._known[subject]
        if isinstance(subject, Variable):
            return self._of_variable(subject)
        meanings = {canonical(subject)} if isinstance(subject, str) else self._of_node(subject)
        self._known[subject] = meanings
        return meanings

    def _of_variable(self, variable: Variable) -> set[str]:
        # Known while it grows, so that `path = path.parent` comes to an end.
        meanings = self._known[variable] = set()
        for value in variable.values:
            meanings |= self.of(value)
            if len(meanings) > _MOST_MEANINGS:
                raise RecursionError
        return meanings

    def _of_node(self, node: ast.expr) -> set[str]:
        match node:
            case ast.Name():
                return set().union(*map(self.of, self.scopes.values_of(node)))
            case ast.Attribute(owner, name):
                fields = map(self.of, self.scopes.fields_of(node))
                return {member(each, name) for each in self.of(owner)}.union(*fields)
            case ast.Call(function):
                return {each for name in self.of(function) for each in self._result(name, node)}
            case ast.Subscript(owner, key):
                return {_item(each, key) for each in self.of(owner)}
            case ast.BinOp(left, ast.Div(), right) if PATH in self.of(left) | self.of(right):
                return {PATH}
            case ast.IfExp() | ast.BoolOp() | ast.NamedExpr():
                return set().union(*map(self.of, alternatives(node)))
        return {UNKNOWN}

    def _result(self, function: str, call: ast.Call) -> set[str]:
        match function, call.args:
            case "builtins.getattr", [owner, ast.Constant(str(name)), *_]:
                return {member(each, name) for each in self.of(owner)}
            case "importlib.import_module" | "sys.modules.get", _ if module := module_named(call):
                return {canonical(module)}
            case "builtins.__import__", _ if module := module_named(call):
                whole = len(call.args) > 3 or any(each.arg == "fromlist" for each in call.keywords)
                return {
                    canonical(module.partition(".")[0]),
                    canonical(module) if whole else UNKNOWN,
                }
            case _, [items] if function in _SAME_ITEMS and PATHS in self.of(items):
                return {PATHS}
        return {OWN if function == OWN else RETURNS.get(function, UNKNOWN)}


def member(owner: str, attribute: str) -> str:
    """Only names that can lead to a rule are kept, so that they stay few and short."""
    if owner in (UNKNOWN, OWN):
        return UNKNOWN
    if attribute in _PASSED_ON:
        return _PASSED_ON[attribute]
    if owner in _WORTH_FOLLOWING:
        name = f"{owner}.{attribute}"
        return SYNONYMS.get(name, name)
    return owner if rule_for(owner) else UNKNOWN


def canonical(name: str) -> str:
    """The table's spelling of an imported name."""
    first, *rest = name.split(".", 16)
    if rest and rest[-1] in _PASSED_ON:
        return _PASSED_ON[rest[-1]]
    spelling = SYNONYMS.get(first, first)
    for part in rest:
        spelling = SYNONYMS.get(f"{spelling}.{part}", f"{spelling}.{part}")
    return spelling


def argument(call: ast.Call, position: int, keyword: str) -> ast.expr | None:
    """The argument, or the `*` or `**` that may hold it, or None if it is not given."""
    named = {each.arg: each.value for each in call.keywords}
    if keyword in named:
        return named[keyword]
    for index, each in enumerate(call.args[: position + 1]):
        if index == position or isinstance(each, ast.Starred):
            return each
    return ast.Starred(named[None]) if None in named else None


def module_named(call: ast.Call) -> str | None:
    """The module that a dynamic import names, if that is constant."""
    match argument(call, 0, "name"), argument(call, 1, "package"):
        case ast.Constant(str(name)), _ if not name.startswith("."):
            return name
        case ast.Constant(str(name)), ast.Name("__package__" | "__name__"):
            return name
        case ast.Constant(str(name)), ast.Constant(str(package)):
            relative = name.lstrip(".")
            return f"{package.rsplit('.', len(name) - len(relative) - 1)[0]}.{relative}".rstrip(".")
    return None


def _item(owner: str, key: ast.expr) -> str:
    if owner == "sys.modules" and isinstance(key, ast.Constant):
        return canonical(str(key.value))
    return PATH if owner == PATHS else UNKNOWN
