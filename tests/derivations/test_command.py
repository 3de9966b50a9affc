"""`derivs proofread`."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from derivs.cli import main

CORRECT, WRONG, UNDECIDED = "$(x+1)^2 = x^2 + 2x + 1$\n\n", "$\\frac{d}{dx} x^2 = x$\n\n", "$g'(u) = u^2$\n\n"


def run_command(*arguments):
    return CliRunner().invoke(main, ["proofread", *map(str, arguments)])


@pytest.mark.parametrize(
    ("text", "status", "strict_status"),
    [
        (CORRECT, 0, 0),
        (CORRECT + UNDECIDED, 0, 3),
        (UNDECIDED, 3, 3),
        (CORRECT + WRONG, 1, 1),
        ("Prose.", 3, 3),
    ],
)
def test_command_sets_exit_status(write_document, text, status, strict_status):
    assert (
        run_command(write_document(text)).exit_code,
        run_command("--strict", write_document(text)).exit_code,
    ) == (status, strict_status)


def test_command_prints_position_parse_and_values(write_document):
    path = write_document(CORRECT + WRONG)
    output = run_command(path).output
    assert f"{path}:3:19: WRONG" in output
    assert "d/dx[x^2]" in output
    assert "x = 0." in output
    assert output.endswith("2 steps: 1 verified, 1 wrong\n")
    assert f"{path}:1:10: verified" in run_command("--all", path).output


def test_command_json_covers_every_file(write_document):
    paths = write_document(CORRECT, "a.md"), write_document("Prose.", "b.md"), write_document(WRONG, "c.tex")
    proofread_text = json.loads(run_command("--json", *paths).stdout)["steps"]
    assert [(step["file"], step["line"], step["verdict"]) for step in proofread_text] == [
        (str(paths[0]), 1, "verified"),
        (str(paths[2]), 1, "wrong"),
    ]
    assert proofread_text[1]["diagnosis"]["kind"] == "scale"


def test_command_names_file_without_steps(write_document):
    paths = write_document(CORRECT, "a.md"), write_document("Prose.", "b.md")
    assert "b.md: no formulas found" in run_command(*paths).output
    assert (run_command(*paths).exit_code, run_command("--strict", *paths).exit_code) == (0, 0)


def test_command_rejects_missing_file(tmp_path):
    result = run_command(tmp_path / "none.md")
    assert result.exit_code == 2
    assert "none.md is not a file" in result.output


def test_command_escapes_control_characters(write_document):
    output = run_command(write_document("$x + 1 = 1 + \x1b x$")).output
    assert "\x1b" not in output
    assert "\\x1b" in output


def test_proofread_does_not_import_jax(write_document):
    path = str(write_document(CORRECT))
    code = f"import sys, derivs; assert derivs.proofread({path!r}); assert 'jax' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
