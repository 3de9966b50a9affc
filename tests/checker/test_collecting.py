"""Declared claims, as pytest and `derivs check` run them."""

import json
import math
import subprocess
import sys

import pytest
from click.testing import CliRunner

import derivs
from derivs.cli import main

MODULE = """
import numpy as np
import derivs

def square(x): return x @ x
def right(x): return 2 * x
def far_off(x): return 2 * x * (x < 50)

print("chatter")
derivs.claim(square, right, np.ones(2))
"""
WRONG = "derivs.claim(square, far_off, np.ones(2))\n"


def run_pytest(directory, *options):
    command = [sys.executable, "-m", "pytest", "-q", *options]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True).stdout


def test_pytest_collects_claims_and_replays_a_failure(tmp_path):
    (tmp_path / "test_model.py").write_text(MODULE + WRONG)
    assert "2 passed" in run_pytest(tmp_path, "--derivs-examples=1")
    output = run_pytest(tmp_path, "-n", "2", "--derivs-seed=4")
    assert "1 failed, 1 passed" in output
    assert "WRONG  far_off is not the derivative of square" in output
    assert "seed=4" in output
    assert "run.py" not in output
    assert "1 failed, 1 passed" in run_pytest(tmp_path, "--derivs-examples=1")


def test_pytest_collects_source_modules_on_request(tmp_path):
    (tmp_path / "src" / "package").mkdir(parents=True)
    (tmp_path / "src" / "package" / "model.py").write_text(MODULE)
    assert "1 passed" in run_pytest(tmp_path, "-o", "derivs_modules=src/*.py")


def test_last_failed_keeps_claims_and_an_assert_shows_the_whole_report(tmp_path):
    body = "def test():\n    assert derivs.check(square, far_off, np.ones(2))\n"
    (tmp_path / "test_model.py").write_text(MODULE + WRONG + body)
    assert "derivs report -" in run_pytest(tmp_path)
    output = run_pytest(tmp_path, "--lf")
    assert "2 failed" in output
    assert "test_model.py:11" in output


def test_claim_warns_inside_test():
    with pytest.warns(UserWarning, match="derivs.verify"):
        assert not derivs.claim(math.sin, math.sin, 1.0)


def test_check_command_imports_only_files_with_claims(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep" / "found.py").write_text(MODULE)
    (tmp_path / "script.py").write_text("1 / 0")
    assert "1 of 1 verified" in CliRunner().invoke(main, ["check", str(tmp_path)]).output


def test_plugin_does_not_import_jax(tmp_path):
    loaded = "'derivs.pytest_plugin' in sys.modules and 'jax' not in sys.modules"
    body = f"import sys\ndef test():\n    assert {loaded}\n"
    (tmp_path / "test_other.py").write_text(body)
    assert "1 passed" in run_pytest(tmp_path)


@pytest.mark.parametrize(
    ("source", "status", "words"),
    [
        (MODULE, 0, "1 of 1 verified"),
        (MODULE + WRONG, 1, "only where x["),
        (MODULE + "derivs.claim(lambda x: x * np.nan, right, 1.0)", 3, "INCONCLUSIVE"),
        (MODULE + "derivs.claim(np.sin, lambda x, u: u, 1.0, form='vjp')", 1, "is not the VJP of sin"),
        (MODULE + "derivs.claim(square, right, 1.0, wrt=3)\n" + WRONG, 2, "model.py:11: wrt=3"),
        (MODULE + "for k in (9, 2): derivs.claim(square, lambda x: k * x, np.ones(2))", 2, "k has changed"),
        ("import pytest; pytest.importorskip('absent')", 2, "Skipped"),
        ("x = 1", 2, "declares no derivatives"),
        ("1 / 0", 2, "ZeroDivisionError"),
        ("def (", 2, "SyntaxError"),
        ("raise SystemExit(0)", 2, "SystemExit"),
    ],
)
def test_exit_status(tmp_path, monkeypatch, source, status, words):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "model.py").write_text(source)
    result = CliRunner().invoke(main, ["check", str(tmp_path / "model.py")])
    assert result.exit_code == status, result.output
    assert words in result.output


def test_json_of_a_module_in_a_package(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.chdir(tmp_path)
    (tmp_path / "claimed").mkdir()
    (tmp_path / "claimed" / "__init__.py").write_text("")
    (tmp_path / "claimed" / "model.py").write_text("from . import __name__ as parent" + MODULE + WRONG)
    for target in ("claimed/model.py", "claimed.model"):
        claims = json.loads(CliRunner().invoke(main, ["check", "--json", target]).stdout)["claims"]
        assert [(c["name"], c["line"], c["verdict"]) for c in claims] == [
            ("right", 10, "verified"),
            ("far_off", 11, "wrong"),
        ]


def test_check_command_keeps_child_output_out_of_json(tmp_path):
    (tmp_path / "model.py").write_text("import os; os.system('echo compiling')" + MODULE)
    command = [sys.executable, "-m", "derivs", "check", "--json", "model.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert json.loads(result.stdout)["claims"][0]["verdict"] == "verified"
    assert result.stderr.split() == ["compiling", "chatter"]


@pytest.mark.parametrize("target", ["missing.py", "no_such_module", "."])
def test_check_command_rejects_unloadable_target(target, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    result = CliRunner().invoke(main, ["check", target])
    assert result.exit_code == 2
    assert target in result.stderr
