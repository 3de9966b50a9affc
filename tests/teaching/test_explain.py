import itertools
import os
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner

import derivs
from derivs import InputError, manual
from derivs.cli import main
from derivs.expressions import differentiation
from derivs.teaching import reading

NETWORK = "h1 = tanh(w1*x); h2 = tanh(w2*x); out = v1*h1 + v2*h2 + x; L = (out - y)^2/2"
NETWORK_AT = "w1=1,w2=-0.5,x=0.3,v1=2,v2=1,y=0"


def run_command(*arguments):
    return CliRunner().invoke(main, ["explain", *arguments])


def test_explain_defaults_to_logistic_regression():
    explanation = derivs.explain(at={"y": 0, "b": -1})
    sample = np.array([0.5, -1]), -1, np.array([2, 0.5]), 0
    assert explanation.verdict == "verified"
    assert explanation.values["L"] == pytest.approx(manual.sample_loss(*sample))
    assert [explanation.gradients["w1"], explanation.gradients["w2"]] == pytest.approx(
        manual.sample_weight_gradient(*sample)
    )
    assert explanation.gradients["b"] == pytest.approx(manual.sample_bias_gradient(*sample))
    assert "a*(1 - a)" in str(explanation)


@pytest.mark.parametrize(
    ("formulas", "at", "totals"),
    [
        ("z = w*x + b; L = z^2", "w=1,x=2,b=0", {"w": 8, "x": 4, "b": 4}),
        ("L = z^2\nz = w*x + b  # in any order", "w=1, x=2, b=0", {"w": 8, "x": 4, "b": 4}),
        ("(x + y)*z", "x=-2,y=5,z=-4", {"x": -4, "y": -4, "z": 3}),
        ("u = x^2; v = 3x; f = u*v + x", "x=2", {"x": 37}),
        (
            r"\hat y = \theta_0 + \theta_1 \; x; J = \frac12 (\hat y - y)^2",
            "theta_0=1,θ1=2,x=3,y=5",
            {"θ1": 6},
        ),
        ("cost = rate*hours; total = cost^2", {"rate": 2, "hours": 3}, {"rate": 36}),
        ("e = y - p; L = e^2", "y=1,p=4", {"p": 6}),
        ("y = sin(x)*e^x", "x=pi", {"x": -np.exp(np.pi)}),
        (r"L = \lambda \mu + alpha", "lambda=2,mu=3,alpha=1", {"λ": 3, "μ": 2}),
        ("y = x^3", "x=0", {"x": 0}),
        ("y = log(x)", "x=1e6", {"x": 1e-6}),
        ("c = 2; y = c*x", "x=1/2", {"x": 2}),
    ],
)
def test_explain_computes_totals(formulas, at, totals):
    explanation = derivs.explain(formulas, at)
    assert {name: explanation.gradients[name] for name in totals} == pytest.approx(totals)
    assert explanation.verdict == "verified"


def test_explain_detects_planted_derivative(monkeypatch):
    monkeypatch.setitem(differentiation.PARTIAL_DERIVATIVES, "sigmoid", ("sigmoid(u)",))
    result = run_command()
    assert (result.exit_code, "WRONG" in result.output, "VERIFIED" in result.output) == (1, True, False)


def test_explain_sums_contributions_at_fork():
    text = " ".join(str(derivs.explain("u = x^2; f = u - 3x", "x=2")).split())
    assert "fork at x -3 + 4 df/dx = 1" in text
    assert "∂f/∂x + ∂f/∂u·∂u/∂x" in text


def test_explain_splits_single_formula():
    explanation = derivs.explain("f = (x + 1)*sin(x + 1)", "x=1")
    assert list(explanation.values) == ["x", "u1", "u2", "f"]
    assert "fork at u1" in str(explanation)
    whole = derivs.explain("f = (x + 1)*sin(x + 1)", "x=1", split=False)
    assert whole.gradients == pytest.approx({"f": 1, "x": explanation.gradients["x"]})


@pytest.mark.parametrize(
    ("formulas", "at", "remark"),
    [
        ("y = relu(x)", 0, "relu(x) has a kink at x = 0"),
        ("y = abs(x)", 0, "abs(x) has a kink at x = 0"),
        ("h = max(x, 2); L = 3*h", 2, "max(x, 2) has a kink at x = 2"),
        ("h = x^2; L = 1 + min(h, x)", 1, "min(h, x) has a kink at h = 1, x = 1"),
        ("y = sign(x)", 0, "sign(x) has a jump at x = 0"),
    ],
)
def test_explain_reports_kink_as_inconclusive(formulas, at, remark):
    result = run_command(formulas, "--at", f"x={at}")
    assert result.exit_code == 3
    assert f"INCONCLUSIVE {remark}, and so no derivative" in " ".join(result.output.split())
    beside = derivs.explain(formulas, {"x": at + 0.5})
    assert (beside.verdict, beside.kinks) == ("verified", [])


def test_explain_uses_mean_derivative_at_kink():
    formulas, at = "h = relu(x); L = w*h", "x=0,w=3"
    assert derivs.explain(formulas, at).gradients["x"] == 1.5
    assert derivs.explain(formulas, at, wrt="w").verdict == "verified"


@pytest.mark.parametrize(
    "word", ["tanhh", "sinn", "ssin", "asech", "Exp", "lg", "exp10", "leaky_relu", "gelu"]
)
@pytest.mark.parametrize("command", ["explain", "quiz"])
def test_commands_list_functions_after_typo(command, word):
    result = CliRunner().invoke(main, [command, f"h = 2x; y = h + {word}(x)", "--at", "x=1"])
    assert result.exit_code == 2
    assert f"`{word}" in result.output and "sigmoid, sign, sin" in result.output


@pytest.mark.parametrize(
    ("formula", "inputs"),
    [
        ("-ylog(a) - (1 - y)log(1 - a)", "y a"),
        ("xsin(x) + log10(x) + log1p(x) + ReLU(x) + 2sqrt(x)", "x"),
        ("wx(1 - x) + w", "w x"),
        ("w_1(x + 1) + alpha(1 - x) + a(1 - x)", "w1 x α a"),
        ("w_i(x + 1) + v_{out}(1 - x)", "w_i x v_{out}"),
    ],
)
def test_explain_accepts_product_before_bracket(formula, inputs):
    assert reading.read_chain(f"L = {formula}", None, None, False)[0].inputs == tuple(inputs.split())


@pytest.mark.parametrize("command", [["explain", "--svg"], ["lesson", "-o"]])
@pytest.mark.parametrize("name", ["week.svg", "link.svg"])
def test_commands_never_overwrite_input_file(tmp_path, command, name):
    (file := tmp_path / "week.svg").write_text("y = x^2")
    (tmp_path / "link.svg").symlink_to(file)
    result = CliRunner().invoke(main, [*command, str(tmp_path / name), "-f", str(file), "--at", "x=1"])
    assert (result.exit_code, "would be overwritten" in result.output) == (2, True)
    assert file.read_text() == "y = x^2"


@pytest.mark.parametrize("step", ["mkdir", "replace"])
def test_save_error_names_user_path(tmp_path, monkeypatch, step):
    def refuse(path, *_):
        raise PermissionError(13, "Permission denied", path)

    monkeypatch.setattr(os, step, refuse)
    result = run_command("--svg", str(tmp_path / "graph.svg"))
    assert (result.exit_code, f"cannot write {tmp_path / 'graph.svg'}" in result.output) == (2, True)
    assert ".derivs-" not in result.output


def test_wrt_excludes_undefined_derivative():
    with pytest.raises(InputError, match="--wrt"):
        derivs.explain("y = x^n", "x=-2,n=3")
    assert derivs.explain("y = x^n", "x=-2,n=3", wrt="x").gradients == {"y": 1, "x": 12}


def test_explain_omits_exponentially_many_paths():
    lines = [f"a{n + 1} = sin(a{n}) + b{n}/2; b{n + 1} = a{n}/2 - b{n}/2" for n in range(30)]
    explanation = derivs.explain("; ".join([*lines, "L = a30*b30"]), "a0=0.5,b0=1")
    assert (explanation.verdict, "too long to write out" in str(explanation)) == ("verified", True)


def test_svg_holds_every_number_without_overlap(tmp_path):
    assert run_command(NETWORK, "--at", NETWORK_AT, "--svg", str(tmp_path / "graph.svg")).exit_code == 0
    root, explanation = (
        ElementTree.parse(tmp_path / "graph.svg").getroot(),
        derivs.explain(NETWORK, NETWORK_AT),
    )
    texts = {text.get("data-part"): "".join(text.itertext()) for text in root.iterfind(".//{*}text")}
    for kind, numbers in (("value", explanation.values), ("gradient", explanation.gradients)):
        drawn = {name: float(texts[f"{kind}:{name}"].split("=")[1].replace("−", "-")) for name in numbers}
        assert drawn == pytest.approx(numbers, rel=1e-4)
    boxes = [
        [float(box.get(key)) for key in ("x", "y", "width", "height")]
        for box in root.iterfind("{*}g/{*}rect")
    ]
    assert len(boxes) == len(explanation.values)
    for (x, y, width, height), (u, v, across, down) in itertools.combinations(boxes, 2):
        assert x + width < u or u + across < x or y + height < v or v + down < y
    assert explanation.svg() in explanation._repr_html_()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["z = w*x", "--at", "w=1"], "no value for x"),
        (["z = w*x", "--at", "w=1,x=2,q=3"], "`q` is not an input"),
        (["z = w*x", "--at", "w=1,x"], "the value of x is missing"),
        (["z = w*x", "--at", "x=1,5,w=2"], "`x=1,5` has a comma"),
        (["y = tanhh{x}"], "`tanhh` is not a known function"),
        (["y = (x + 1", "--at", "x=1"], "`(` is not closed"),
        ([r"y = \frac{1}{x}}", "--at", "x=1"], "`}` was never opened"),
        (["cost = price*qty; L = cots^2"], "`cots` meant to be cost"),
        (["err = x - 1; L = err + er^2"], "`er` is not a name here, so it reads as e*r. Did you mean err?"),
        (["z = w*x", "--at", "w=1,x=nan"], "the value of x"),
        (["z = w*x", "--at", "w=1,x=1e999"], "the value of x"),
        (["z = w*x", "--at", "w=1,w=2"], "two values"),
        (["z = w1*x", "--at", "w1=1,w_1=2,x=1"], "two values"),
        (["z = w*x", "--at", "w=1,x=2", "--wrt", "z"], "`z` is not an input"),
        (["z = x; z = 2x", "--at", "x=1"], "defined 2 times"),
        (["w = w - x", "--at", "x=1"], "circle"),
        (["a = x; b = 2x", "--at", "x=1"], "one end"),
        (["y = log(x)", "--at", "x=-1"], "log(x) is undefined or too large at x = -1"),
        (["y = sqrt(x)", "--at", "x=0"], "∂y/∂x"),
        (["y = 9^9^9^x", "--at", "x=9"], "too large"),
        (["y = 3"], "no input"),
        ([" ; "], "no formulas"),
        (["y = __import__('os').getcwd()"], "cannot read"),
        (["y = x\x1b[2J", "--at", "x=1"], "\\x1b"),
        (["y = " + "(" * 500 + "x" + ")" * 500, "--at", "x=1"], "limit"),
        (["y = " + "x + " * reading.MAX_CHARACTERS], "limit"),
        ([";".join(f"a{n + 1} = a{n}*a{n}*a{n}*a{n}" for n in range(70))], "operations"),
        ([";".join(f"a{n + 1} = a{n}" for n in range(reading.MAX_NAMES))], "names"),
        (["--svg", "graph.png"], ".svg"),
        (["--svg", "no/such/folder/graph.svg"], "directory does not exist"),
    ],
)
def test_explain_rejects_invalid_input(arguments, cause):
    result = run_command(*arguments)
    assert (result.exit_code, cause in result.output) == (2, True), result.output
    assert "\x1b" not in result.output


@pytest.mark.parametrize(
    "options", [{"formulas": 3}, {"at": [1, 2]}, {"at": {"y": None}}, {"wrt": 3}, {"wrt": [3]}]
)
def test_explain_rejects_wrong_argument_types(options):
    with pytest.raises(InputError):
        derivs.explain(**options)
