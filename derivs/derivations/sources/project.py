"""The files of a LaTeX project: its directory, its root file, and the targets of its includes."""

import re
import tempfile
from collections.abc import Iterator
from itertools import islice, takewhile
from pathlib import Path

from derivs.derivations.sources.text import read_text

_SUFFIXES = (".tex", ".sty", ".cls")
_VERSION_CONTROL = (".git", ".hg", ".svn")
_DOCUMENT_CLASS = re.compile(r"^[^%\n]*\\documentclass(?![^\n]*\{subfiles\})", re.MULTILINE)
# Chapters lie at most this many directories below their root file, as in parts/one/sections/a.tex.
_MAX_LEVELS = 3
# Outside version control, a parent directory is a project if this many subdirectories hold LaTeX files, as
# chapters, styles and macros do. With two, it may be a document beside an unrelated one.
_MIN_SUBDIRECTORIES = 3
_MAX_ENTRIES = 200  # directory entries examined at each level, so that a huge directory costs little


def is_root_file(text: str) -> bool:
    return _DOCUMENT_CLASS.search(text) is not None


def _iterate_ancestors(path: Path) -> Iterator[Path]:
    """Yield the directories above `path`, up to a work tree's root and short of any shared directory."""
    shared = {Path(path.anchor), Path(tempfile.gettempdir()).resolve(), *Path.home().resolve().parents}
    yield path.parent
    for child, parent in zip(path.parents, path.parents[1:], strict=False):
        if _is_work_tree(child) or {child, parent} & {*shared, Path.home().resolve()}:
            return
        yield parent


def _is_work_tree(directory: Path) -> bool:
    return any((directory / name).exists() for name in _VERSION_CONTROL)


def find_project_directory(root_file: Path) -> Path:
    """Return the directory outside which no file is included."""
    own, *parents = _iterate_ancestors(root_file)
    if parents and _is_work_tree(parents[-1]):
        return parents[-1]
    return [own, *takewhile(_has_latex_subdirectories, parents[:_MAX_LEVELS])][-1]


def _has_latex_subdirectories(directory: Path) -> bool:
    subdirectories = [entry for entry in islice(directory.glob("*"), _MAX_ENTRIES) if entry.is_dir()]
    latex_count = sum(
        any(file.suffix in _SUFFIXES for file in islice(subdirectory.glob("*"), _MAX_ENTRIES))
        for subdirectory in subdirectories
    )
    return latex_count >= _MIN_SUBDIRECTORIES


def iterate_root_candidates(chapter: Path) -> Iterator[Path]:
    """Yield the root files that may include `chapter`, nearest first."""
    for directory in islice(_iterate_ancestors(chapter), _MAX_LEVELS + 1):
        for path in sorted(directory.glob("*.tex"))[:_MAX_ENTRIES]:
            if path != chapter and path.is_file() and not path.is_symlink():
                text = read_text(path, errors="replace")
                if is_root_file(text) and re.search(r"\\(input|include|subfile|(sub)?import)\b", text):
                    yield path


def resolve_include(name: str, suffix: str, directories: list[Path], project: Path) -> Path | None:
    """Return the file that `name` refers to, or None if there is none inside `project`."""
    for directory in directories:
        for candidate in (name + suffix, name) if suffix == ".tex" else (name + suffix,):
            try:
                path = (directory / candidate).resolve()
                is_visible = path.is_relative_to(project) and not any(
                    part.startswith(".") for part in path.relative_to(project).parts
                )
                if is_visible and path.is_file():
                    return path
            except (OSError, RuntimeError, ValueError):  # a long name, a symlink loop or a null character
                continue
    return None
