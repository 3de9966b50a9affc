"""Load a LaTeX project, a Markdown file or a notebook as one preprocessed text."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from markdown_it import MarkdownIt

from derivs.derivations.sources import project
from derivs.derivations.sources.macros import Macro, Preprocessor, TokenStream
from derivs.derivations.sources.text import (
    MAX_CHARACTERS,
    Fragment,
    MappedText,
    Source,
    make_length_error,
    read_text,
)
from derivs.errors import InputError

# TeX itself allows 15 open files. A book includes a few hundred in all.
MAX_INCLUDE_DEPTH = 15
MAX_INCLUDES = 2_000
_MAX_ROOT_CANDIDATES = 20  # each is preprocessed until it includes the chapter

_SUFFIXES = {
    **dict.fromkeys([r"\input", r"\include", r"\subfile", r"\import", r"\subimport"], ".tex"),
    **dict.fromkeys([r"\usepackage", r"\RequirePackage"], ".sty"),
    **dict.fromkeys([r"\documentclass", r"\LoadClass"], ".cls"),
}


@dataclass
class LoadedText:
    """`boundaries` are the end offsets of the cells, or of the whole text. No formula crosses one."""

    mapped: MappedText
    macros: dict[str, Macro]
    boundaries: list[int]
    is_latex: bool
    warnings: list[str] = field(default_factory=list)


def load_text(file: str) -> LoadedText:
    """A `.tex` file is LaTeX, an `.ipynb` file is a notebook, and any other is Markdown."""
    path = Path(file)
    text, suffix = read_text(path), path.suffix.lower()
    cells = _read_markdown_cells(path, text) if suffix == ".ipynb" else [(None, text)]
    if sum(len(cell_text) + 2 for _, cell_text in cells) > MAX_CHARACTERS:
        raise make_length_error(file)
    if suffix in (".tex", ".latex"):
        return _load_latex(Source(file, text + "\n\n"))
    preprocessor, boundaries = Preprocessor(), []
    for cell, cell_text in cells:
        preprocessor.process(Source(file, _blank_code_blocks(cell_text) + "\n\n", cell), is_latex=False)
        boundaries.append(preprocessor.output.length)
    return LoadedText(preprocessor.output, preprocessor.macros, boundaries, is_latex=False)


def _read_markdown_cells(path: Path, text: str) -> list[tuple[int | None, str]]:
    import nbformat  # slow to import, and needed only for notebooks

    try:
        cells = enumerate(nbformat.convert(nbformat.reader.reads(text), 4).cells, 1)
        return [(k, "\n".join(cell.source.splitlines())) for k, cell in cells if cell.cell_type == "markdown"]
    except Exception as error:  # nbformat propagates any exception that a malformed file causes
        raise InputError(
            f"{path} is not a notebook ({str(error)[:80]}). Save it again from Jupyter"
        ) from None


def _blank_code_blocks(text: str) -> str:
    """Blank out code, and turn `math` fences into `$$`. Every other character keeps its line and column."""
    lines, checked_end, dollar_count = text.split("\n"), 0, 0
    for token in MarkdownIt("commonmark").disable("inline").parse(text):
        if token.type not in ("fence", "code_block") or not token.map:
            continue
        start, end = token.map
        dollar_count += sum(line.count("$$") for line in lines[checked_end:start])
        checked_end = start
        if token.info.strip() in ("math", "{math}"):
            lines[start] = lines[end - 1] = "$$"
        elif token.type == "fence" or not (
            dollar_count % 2 or re.search(r"^\s*(\$\$|\\begin)", token.content, re.M)
        ):
            lines[start:end] = [""] * (end - start)
    return "\n".join(lines)


def _load_latex(source: Source) -> LoadedText:
    """A chapter is preprocessed from its root file, which defines its macros."""
    path = Path(source.file).resolve()
    candidates = () if project.is_root_file(source.text) else project.iterate_root_candidates(path)
    for _, root in zip(range(_MAX_ROOT_CANDIDATES), candidates, strict=False):
        loader = _LatexLoader(source, path, root)
        try:
            loader.process_file(root)
        except InputError:
            if loader.has_reached_target and not loader.result:
                raise
        if loader.result:
            return loader.result
    loader = _LatexLoader(source, path, path)
    loader.process_file(path)
    assert loader.result
    return loader.result


class _LatexLoader:
    """Follows the includes of `root`, and keeps the text of `target` and of the files that it includes."""

    def __init__(self, target_source: Source, target: Path, root: Path) -> None:
        self.target_source, self.target, self.root = target_source, target, root
        self.project_directory = project.find_project_directory(root)
        self.preprocessor = Preprocessor(include=self._include, is_emitting=False)
        self.open_files: list[Path] = []
        self.loaded_files: list[Path] = []
        self.warnings: list[str] = []
        self.has_reached_target = False
        self.result: LoadedText | None = None

    def process_file(self, path: Path) -> None:
        name = os.path.normpath(
            Path(self.target_source.file).parent / os.path.relpath(path, self.target.parent)
        )
        if path in self.open_files:
            raise InputError(f"{name} includes itself, through {self.open_files[-1].name}. Remove the cycle")
        if len(self.open_files) >= MAX_INCLUDE_DEPTH or len(self.loaded_files) >= MAX_INCLUDES:
            raise InputError(
                f"{name}: includes exceed the limit of {MAX_INCLUDES:,} files or {MAX_INCLUDE_DEPTH} levels"
            )
        is_target, preprocessor = path == self.target, self.preprocessor
        source = self.target_source if is_target else Source(name, read_text(path, errors="replace") + "\n")
        if len(source.text) > MAX_CHARACTERS:
            raise make_length_error(name)
        self.has_reached_target |= is_target
        was_emitting = preprocessor.is_emitting
        preprocessor.is_emitting = is_target or (was_emitting and path.suffix not in (".sty", ".cls"))
        self.open_files.append(path)
        self.loaded_files.append(path)
        preprocessor.process(source, is_latex=True)
        self.open_files.pop()
        preprocessor.is_emitting = was_emitting
        if is_target:
            output = preprocessor.output
            self.result = LoadedText(output, dict(preprocessor.macros), [output.length], True, self.warnings)

    def _include(self, token: Fragment, stream: TokenStream) -> bool:
        suffix = _SUFFIXES.get(token.text)
        if suffix is None or self.result:
            return False
        stream.pop_delimited("[", "]")
        prefix = stream.pop_text().rstrip("/") + "/" if "import" in token.text else ""
        is_bare = stream.peek_character().isalnum()  # TeX's own syntax, as in \input macros
        names = stream.pending.pop().text.split()[:1] if is_bare else stream.pop_text().split(",")
        directories = [self.root.parent, self.open_files[-1].parent]
        for name in (prefix + name.strip() for name in names):
            path = project.resolve_include(name, suffix, directories, self.project_directory)
            if path is None and suffix == ".tex":
                self.warnings.append(
                    f"{token.source.file}: skipped `{name[:80]}`, which is not a file in the project"
                )
            elif path and (suffix == ".tex" or path not in self.loaded_files):
                self.process_file(path)
        return True
