import pytest
from click.testing import CliRunner

from derivs import InputError
from derivs.cli import main
from derivs.expressions import evaluate, parse_formula, to_text
from derivs.teaching.quiz import Quiz

FORK = "u = x^2; v = sin(x); L = u*v"
QUIZZES = {
    formulas: Quiz.of(formulas) for formulas in (None, FORK, "z = w*x; h = relu(z - 9); L = exp(3*h^2/1000)")
}
KINKED = list(QUIZZES)[-1]
RIGHT = ["(a-y)/(a(1-a))", "a(1-a)", "a - y", "x1", "x1 dz", "x2", "x2*(a - y)", "1", "dz"]


def mark_answer(formulas, label, answer):
    quiz = QUIZZES[formulas]
    (question,) = (question for question in quiz.questions if question.label == label)
    return quiz.mark(question, answer)


@pytest.mark.parametrize(
    ("formulas", "label", "answer"),
    [
        (None, "∂L/∂a", r"\frac{1-y}{1-a} - \frac{y}{a}"),
        (None, "∂L/∂a", "(y − a)/(a² − a)"),
        (None, "∂a/∂z", r"\frac{e^{-z}}{(1+e^{-z})^2}"),
        (None, "∂a/∂z", r"\sigma(z)\sigma(-z)"),
        (None, "∂a/∂z", "1/(4*cosh((w1*x1 + w2*x2 + b)/2)**2)"),
        (None, "dL/dz", "dz = a - y"),
        (None, "dL/dz", "da*a*(1 - a)"),
        (None, "dL/dw1", "x_1 (sigmoid(z) - y)"),
        (None, "∂z/∂b", "sin(z)^2 + cos(z)^2"),
        (FORK, "dL/dx", "2x sin(x) + x^2 cos(x)"),
        (FORK, "dL/dx", "du*2*x + dv*cos(x)"),
        (FORK, "∂L/∂v", "exp(2*log(x))"),
        (KINKED, "∂h/∂z", "sign(h)"),
        (KINKED, "∂h/∂z", "z>9"),
        (KINKED, "∂h/∂z", "dh/dz = z >= 9"),
        (KINKED, "∂h/∂z", "1 - (z ≤ 10 - 1)"),
        (KINKED, "∂h/∂z", "step(z - 9)"),
        (KINKED, "dL/dz", "dh*(relu(z - 9) - 1e-9 > 0)"),
    ],
)
def test_mark_accepts_equivalent_forms(formulas, label, answer):
    assert mark_answer(formulas, label, answer)


@pytest.mark.parametrize(
    ("formulas", "label", "answer", "kind"),
    [
        (None, "∂L/∂a", "y/a - (1-y)/(1-a)", "sign"),
        (None, "∂L/∂a", "-y/a - (1-y)/(1-a)", "sign"),
        (None, "∂L/∂a", "-y/a", "term"),
        (None, "∂a/∂z", "a", "value"),
        (None, "∂a/∂z", "a - y", "total"),
        (None, "∂a/∂z", "1/(a - a^2)", "inverted"),
        (None, "∂a/∂z", "1.00001*a*(1 - a)", "scale"),
        (None, "dL/dz", "a*(1 - a)", "path"),
        (None, "dL/dz", "da + a*(1 - a)", "path"),
        (None, "∂z/∂w1", "x2", "variable"),
        (None, "∂z/∂w1", "abs(x1)", "region"),
        (None, "∂z/∂w1", "log(-1 - x1^2)", "undefined"),
        (FORK, "dL/dx", "2x sin(x)", "fork"),
        (FORK, "dL/dx", "du*2*x*dv*cos(x)", "fork"),
        (KINKED, "∂L/∂h", "L", "inner"),
        (KINKED, "∂h/∂z", "0", "region"),
        (KINKED, "∂h/∂z", "z > 0", "region"),
    ],
)
def test_mark_diagnoses_wrong_answer(formulas, label, answer, kind):
    mark = mark_answer(formulas, label, answer)
    assert (bool(mark), mark.verdict, mark.diagnosis.kind) == (False, "wrong", kind)
    assert mark.counterexample


def test_mark_names_mistake_only_if_it_matches_everywhere():
    quiz = Quiz.of("h = relu(x)", split=False)
    assert quiz.mark(quiz.questions[0], "1").diagnosis.kind == "region"
    assert not quiz.mark(quiz.questions[0], "x < 0")


def test_introduction_mentions_steps_only_for_kinks():
    assert ["(u > v)" in QUIZZES[formulas].introduction for formulas in (KINKED, FORK)] == [True, False]
    with pytest.raises(InputError, match=r"`1 if z > 9 else 0`.* \(u > v\)"):
        mark_answer(KINKED, "∂h/∂z", "1 if z > 9 else 0")


def test_mark_echoes_parsed_answer():
    quiz = Quiz.of("y = sqrt(x)")
    reading = quiz.mark(quiz.questions[0], "1/2sqrt(x)").message.splitlines()[0]
    assert evaluate(parse_formula(reading.removeprefix("Read as ")), {"x": 4}) == 1
    assert "*" in reading


def test_mark_gives_counterexample_without_answer():
    mark = mark_answer(None, "∂L/∂a", "-y/a")
    yours, true = (evaluate(parse_formula(text), mark.counterexample) for text in ("-y/a", RIGHT[0]))
    assert yours != pytest.approx(true)
    assert mark.counterexample["y"] == 0
    assert f"{true:.5g}" in mark.message
    assert "1 - a" not in mark.message


@pytest.mark.parametrize("formulas", QUIZZES)
def test_mark_accepts_answers_and_rejects_perturbed_ones(formulas):
    quiz = QUIZZES[formulas]
    for question in quiz.questions:
        assert quiz.mark(question, to_text(question.answer))
        assert not quiz.mark(question, f"{to_text(question.answer)} + 0.000001")


@pytest.mark.parametrize("answer", ["dz", "q", "a +", "(a", "tana(z)", "", "x" * 6000, None])
def test_mark_rejects_unreadable_answer(answer):
    with pytest.raises(InputError):
        mark_answer(None, "dL/dz", answer)


def test_mark_tolerates_rounding_in_chain():
    quiz = Quiz.of("z = 20 + sin(x); a = sigmoid(z)")
    assert quiz.mark(quiz.questions[0], "exp(-z)/(1 + exp(-z))^2")
    assert not quiz.mark(quiz.questions[0], "2*exp(-z)/(1 + exp(-z))^2")


def test_quiz_distinguishes_variable_e_from_constant():
    quiz = Quiz.of("e = y - p; L = e^3")
    assert quiz.mark(quiz.questions[0], "3 e^2")
    assert not quiz.mark(quiz.questions[0], "3 exp(2)")


def test_quiz_requires_point_for_narrow_domain():
    formulas = "u = x - 5000; L = sqrt(1 - u^2)"
    with pytest.raises(InputError, match="--at"):
        Quiz.of(formulas)
    quiz = Quiz.of(formulas, {"x": 5000.5})
    assert quiz.mark(quiz.questions[0], "-u/sqrt(1 - u^2)")
    assert not quiz.mark(quiz.questions[0], "-1/sqrt(1 - u^2)")


@pytest.mark.parametrize(
    ("answers", "status", "score"),
    [
        (RIGHT, 0, "9 of 9 right, 9 at the first try"),
        (["a", "", "((", *RIGHT], 0, "9 of 9 right, 8 at the first try"),
        (["a", "skip", *RIGHT[1:]], 1, "8 of 9 right, 8 at the first try"),
        ([RIGHT[0], "quit", *RIGHT], 3, "1 of 9 right"),
        ([], 3, "0 of 9 right"),
    ],
)
def test_quiz_command_reports_score(answers, status, score):
    result = CliRunner().invoke(main, ["quiz"], input="".join(f"{answer}\n" for answer in answers))
    assert (result.exit_code, score in result.output) == (status, True), result.output


def test_quiz_command_reads_file(tmp_path):
    (file := tmp_path / "week3.txt").write_bytes(
        "\ufeff# Week 3\r\nerr = w*x - y\r\nloss = err^2\r\n".encode()
    )
    answers = "2 err\n\x1b[2J\nx\nx*derr\n"
    result = CliRunner().invoke(main, ["quiz", "--file", str(file), "--wrt", "w"], input=answers, color=True)
    assert (result.exit_code, "3 of 3 right" in result.output) == (0, True), result.output
    assert "\x1b[2J" not in result.output
