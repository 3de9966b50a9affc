"""The rules that an audit lists without checking."""

import sys
import tomllib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from derivs.auditing.rule import Rule, find_user_function, get_qualified_name
from derivs.errors import InputError


def read_project_patterns(directory: Path) -> list[str]:
    """`ignore` of `[tool.derivs.audit]`, in the nearest `pyproject.toml` at or above `directory`."""
    candidates = (parent / "pyproject.toml" for parent in (directory, *directory.parents))
    path = next(filter(Path.is_file, candidates), None)
    if path is None:
        return []
    try:
        table: Any = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"cannot read {path} as TOML in UTF-8: {error}") from error
    for key in ("tool", "derivs", "audit"):
        table = table.get(key, {})
        if not isinstance(table, dict):
            raise InputError(f"{path}: {key} must be a table, as in [tool.derivs.audit]")
    if unknown := table.keys() - {"ignore"}:
        raise InputError(f"{path}: [tool.derivs.audit] has no key {min(unknown)!r}. Its only key is ignore")
    patterns = table.get("ignore", [])
    if not isinstance(patterns, list) or not all(isinstance(pattern, str) for pattern in patterns):
        raise InputError(f"{path}: ignore={patterns!r} in [tool.derivs.audit] must be a list of strings")
    return patterns


def make_patterns(ignore: Any) -> list[str]:
    """The patterns for a pattern, a rule, or an iterable of those."""
    is_collection = isinstance(ignore, Iterable) and not (isinstance(ignore, str) or callable(ignore))
    return [_make_pattern(entry) for entry in (ignore if is_collection else [ignore])]


def _make_pattern(entry: Any) -> str:
    if isinstance(entry, str):
        return entry
    owner = getattr(entry, "__self__", entry)  # for `Function.apply`
    if isinstance(owner, type):
        return get_qualified_name(owner)
    if "torch" in sys.modules and type(entry).__module__.startswith("torch."):
        for attribute in ("_qualname", "_qualified_op_name", "_name"):  # custom_op, torch.ops.*, an overload
            if isinstance(name := getattr(entry, attribute, None), str):
                return name
    if function := find_user_function(getattr(entry, "fun", entry)):
        return get_qualified_name(function)
    raise InputError(f"ignore contains {entry!r}. Each entry must be a custom rule or a pattern for its name")


def matches_any(patterns: Iterable[str], rule: Rule) -> bool:
    """Whether a pattern matches the qualified name, or a part of it between dots."""
    name = f".{rule.name.replace('::', '.')}."
    return any(fnmatchcase(name, f"*.{pattern.replace('::', '.')}.*") for pattern in patterns)
