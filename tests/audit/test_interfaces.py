"""The command, the pytest option, the ignore list and the bounds on recording."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import derivs
from derivs.auditing.recorder import Recorder, make_call_key
from derivs.auditing.rule import Rule
from derivs.cli import main

RULES = """
import sys
assert "jax" not in sys.modules or __name__ != "program", "the audit imported JAX before the program"
import jax

def make_square(factor):
    square = jax.custom_jvp(lambda x: x * x)
    square.defjvps(lambda tangent, output, x: factor * x * tangent)
    return square

@jax.custom_jvp
def identity(x):
    return x

identity.defjvps(lambda tangent, output, x: tangent)

def test_right():
    jax.grad(make_square(2))(1.5), jax.grad(identity)(1.5)

def test_wrong():
    jax.grad(make_square(-2))(1.5)

if __name__ == "__main__":
    print("output of the program")
    for name in sys.argv[1:]:
        globals()[name.removeprefix("--")]()
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "program.py").write_text(RULES)
    monkeypatch.chdir(tmp_path)


def run_audit(*arguments):
    return CliRunner().invoke(main, ["audit", *arguments])


def test_command_prints_json_for_a_module():
    result = run_audit("--json", "-m", "program", "--test_right", "test_wrong")
    rules = json.loads(result.stdout)["rules"]
    assert result.exit_code == 1
    assert [(rule["status"], rule["callers"]) for rule in rules] == [
        ("wrong", ["test_wrong"]),
        ("verified", ["test_right"]),
    ]
    assert rules[0]["report"]["verdict"] == "wrong"
    assert "output of the program" in result.stderr


def test_command_reports_after_the_script_raises():
    result = run_audit("program.py", "test_right", "undefined_name")
    assert result.exit_code == 2
    assert "KeyError: 'undefined_name'" in result.stderr
    assert "2 rules: 2 verified" in result.stdout


def test_command_reads_ignore_list_from_pyproject():
    Path("pyproject.toml").write_text('[tool.derivs.audit]\r\nignore = ["make_sq*"]\r\n', "utf-8-sig")
    result = run_audit("program.py", "test_wrong")
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "1 rule: 1 ignored")


@pytest.mark.parametrize(
    ("arguments", "configuration", "expected"),
    [
        (["missing.py"], "", "missing.py does not exist"),
        (["--vary", "colours", "program.py"], "", "colours"),
        (["--time-budget", "0", "program.py"], "", "time_budget=0"),
        (["program.py"], "[tool", "as TOML"),
        (["program.py"], "tool.derivs.audit.ignore = 'a'", "list of strings"),
        (["program.py"], "tool.derivs.audit.ignored = []", "no key 'ignored'"),
    ],
)
def test_command_rejects_bad_input_before_running(arguments, configuration, expected):
    Path("pyproject.toml").write_text(configuration)
    result = run_audit(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert expected in result.stderr


def test_pytest_option_merges_results_of_workers():
    command = [sys.executable, "-m", "pytest", "--derivs-audit", "-n", "2", "-q", "program.py"]
    environment = os.environ | {"PYTHONPATH": str(Path(derivs.__file__).parents[1])}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
    assert result.returncode == pytest.ExitCode.TESTS_FAILED
    assert "2 passed" in result.stdout
    assert "2 rules: 1 wrong, 1 verified" in result.stdout


def record_calls(shapes, memory_limit=10**6):
    """The numbers of the stored calls, and their bytes, if each call takes 100 bytes."""
    recorder, rule = Recorder(memory_limit, lambda rule: False), Rule("rule", "", 0)
    for number, shape in enumerate(shapes, 1):
        key = make_call_key([("float32", shape, True)], [])
        if recorder.count_call(rule, key):
            recorder.record_call(rule, key, str(number), 100, lambda: None, {})
    (log,) = recorder.logs[rule].signatures.values()
    return [int(recording.caller) for recording in log.get_recordings()], recorder.byte_count


def test_recorder_keeps_a_bounded_sample():
    assert record_calls([(3,)] * 10) == ([1, 2, 4, 7], 400)
    numbers, byte_count = record_calls([(3,)] * 10_000)
    assert (len(numbers), numbers[0], byte_count) == (4, 1, 400)
    assert numbers[-1] > 6_000
    assert len(record_calls((size,) for size in range(10_000))[0]) == 6
    assert record_calls([(3,)] * 100, memory_limit=450) == ([1, 2], 200)
