"""Every example in the docs runs and prints what it shows, and every link leads somewhere."""

import doctest
import re
import runpy
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("notes/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


class Checker(doctest.OutputChecker):
    """Blank lines, and the sizes of rounding errors, which differ between processors, are not compared."""

    def check_output(self, want, got, flags):
        def steady(text):
            text = re.sub(r"(<doctest .*?>|model\.py):\d+", "FILE", text)  # A session has no file name.
            return re.sub(r"(±|agrees? to) \de-\d+", r"\1", text).replace("<BLANKLINE>", "")

        return super().check_output(steady(want), steady(got), flags | doctest.NORMALIZE_WHITESPACE)


def blocks(page, language):
    return [token.content for token in MarkdownIt().parse(page.read_text("utf-8")) if token.info == language]


def failures(sessions):
    """Run the blocks in one namespace. Unlike in a docstring, an output may hold plain blank lines."""
    text = "\n".join(re.sub(r"(?m)^\n(?=\s*[^>\s])", "<BLANKLINE>\n", session) for session in sessions)
    test = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, "page", None, 0)
    return doctest.DocTestRunner(Checker(), optionflags=doctest.ELLIPSIS).run(test).failed


@each_page
def test_examples(page, tmp_path, monkeypatch):
    if "import torch" in page.read_text("utf-8"):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    assert not failures(blocks(page, "pycon"))
    for script in blocks(page, "python"):
        Path("example.py").write_text(script, "utf-8")
        declared = runpy.run_path("example.py", run_name="__main__")
        for claim in declared.get("__derivs_claims__", ()):
            claim.check().require()
        for name in filter(re.compile("test_").match, declared):
            declared[name]()


def test_doctest_runner_detects_wrong_output():
    assert not failures([">>> print('1 ± 2e-13\\n\\n2')\n1 ± 3e-11\n\n2\n"])
    assert failures([">>> print('1 ± 2e-13\\n\\n2')\n1 ± 2e-13\n\n3\n"])


@each_page
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", linked.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
