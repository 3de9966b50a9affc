"""`derivs train`, from the command line to its output and files."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from derivs import manual
from derivs.cli import main
from derivs.data import BREAST_CANCER, breast_cancer
from tests.training.problems import fit_peer

FIT = ["train", "data.csv", "--target", "diagnosis", "--l2", "0.002"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(BREAST_CANCER, "data.csv")


def run_command(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_train_json_holds_named_coefficients():
    result = run_command(*FIT, "--json", "--output", "fit.json", "--plot", "fit.png")
    X, y, names = breast_cancer()
    fit, theta = json.loads(result.stdout), fit_peer(X, y, 0.002)
    assert (result.exit_code, result.stderr) == (0, "")
    assert fit["weights"] == pytest.approx(dict(zip(names, theta[1:], strict=True)), abs=1e-6)
    assert fit["bias"] == pytest.approx(theta[0], abs=1e-6)
    assert (fit["positive"], fit["rows"], fit["held_out"]["rows"]) == ("malignant", 569, 113)
    assert fit["held_out"]["accuracy"] > 0.9
    assert json.loads(Path("fit.json").read_text()) == fit
    assert Path("fit.png").read_bytes().startswith(b"\x89PNG")


def test_train_report_names_label_features_and_accuracy():
    text = run_command(*FIT, "--positive", "benign").stdout
    theta = fit_peer(*breast_cancer()[:2], 0.002)
    assert "diagnosis = benign (357 of 569 rows), against diagnosis = malignant" in text
    assert ["mean_radius", f"{-theta[1]:.6g}"] in [line.split() for line in text.splitlines()]
    assert "Held-out accuracy: 9" in text
    assert "not measured" in run_command(*FIT, "--holdout", "0").stdout


def test_train_plot_uses_column_names():
    Path("doses.csv").write_text("dose,age,sick\n1,5,no\n2,3,yes\n3,4,no\n4,6,yes\n2,7,no\n")
    run_command("train", "doses.csv", "--target", "sick", "--l2", "0.1", "--plot", "fit.svg")
    picture = Path("fit.svg").read_text(encoding="utf-8")
    assert "weight of dose" in picture
    assert "y = yes" in picture


def test_train_exits_3_on_separable_data():
    result = run_command(*FIT[:4])
    assert result.exit_code == 3
    assert "no finite optimum" in result.stdout
    assert "--l2 0.0018" in result.stdout
    assert result.stdout.count("l2") == 1


def test_train_escapes_control_characters():
    Path("odd.csv").write_text("[/bold]:smile:\x1b[2J,y\n1,\x1ba\n2,b\n3,\x1ba\n4,b\n")
    result = CliRunner().invoke(main, ["train", "odd.csv", "--target", "y"], color=True)
    assert r"[/bold]:smile:\x1b[2J" in result.stdout
    assert "\x1b" not in result.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--target", "diagnose"], "Did you mean 'diagnosis'"),
        (["--l2", "nan"], "l2 is nan"),
        (["--holdout", "nan"], "holdout is nan"),
        (["--decimal", ",", "--thousands", ","], "cannot mark both"),
        (["--plot", "fit.doc"], ".png, .svg, .pdf"),
        (["--plot", "absent/fit.png"], "directory does not exist"),
        (["--output", "data.csv"], "would be overwritten"),
        (["--output", "a.svg", "--plot", "a.svg"], "its own file"),
    ],
)
def test_train_rejects_invalid_input_without_writing(arguments, message):
    Path("fit.json").write_text("earlier")
    result = run_command(*FIT, "--output", "fit.json", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
    assert Path("fit.json").read_text() == "earlier"
    assert Path("data.csv").read_bytes() == BREAST_CANCER.read_bytes()
    assert sorted(path.name for path in Path().iterdir()) == ["data.csv", "fit.json"]


@pytest.mark.parametrize(
    ("error", "status", "message"), [(KeyboardInterrupt, 130, "Interrupted"), (MemoryError, 2, "--ignore")]
)
def test_train_preserves_output_when_interrupted(error, status, message, monkeypatch):
    def stop(*_):
        raise error

    monkeypatch.setattr(manual, "hessian", stop)
    Path("fit.json").write_text("earlier")
    result = run_command(*FIT, "--output", "fit.json")
    assert result.exit_code == status
    assert message in result.stderr
    assert Path("fit.json").read_text() == "earlier"
