"""Imports flow one way, in the order of docs/code.md."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "derivs"
ORDER = """errors verdict output trees domains loading data manual strategies
checker.tolerances checker.types checker.compare checker.ir checker.frontends checker.calling
checker.references checker.sampling checker.deciding checker.forms checker.statistics checker.runner
checker.diagnosis checker.reporting checker.search checker.list_search checker.repair checker.varying
checker.suggest checker.explain checker.summary checker
checks claims claim manual_claims auditing pytest_plugin expressions derivations trainer tables plots
teaching cli __main__ __init__
""".split()


def rank(dotted):
    parts = dotted.split(".")
    return ORDER.index(next(name for name in (".".join(parts[:2]), parts[0]) if name in ORDER))


def upward_imports(module, source):
    imports = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom))
    names = (f"{node.module}.{alias.name}" for node in imports for alias in node.names)
    own = (name.removeprefix("derivs.") for name in names if name.startswith("derivs."))
    return [f"{module} imports {name}" for name in own if rank(name) > rank(module)]


def test_no_module_imports_a_later_one():
    sources = {".".join(p.relative_to(PACKAGE).with_suffix("").parts): p for p in PACKAGE.rglob("*.py")}
    assert not [found for name, p in sources.items() for found in upward_imports(name, p.read_text("utf-8"))]


def test_layer_check_detects_upward_import():
    assert upward_imports("checker.deciding.examine", "from derivs.checker.reporting import report")
