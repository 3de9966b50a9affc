"""The lesson page in real browsers, against numbers that Python computes."""

import re
import shutil
from contextlib import contextmanager
from io import BytesIO

import matplotlib.image
import numpy as np
import pytest
from click.testing import CliRunner
from playwright.sync_api import sync_playwright

from derivs import manual
from derivs.cli import main
from derivs.expressions import SCALAR_FUNCTIONS, evaluate, parse_formula
from derivs.teaching.evaluation import Evaluation
from derivs.teaching.lesson import hill
from derivs.teaching.lesson.export import collect_numbers, export_chain, export_tree
from derivs.teaching.notation import typeset_number
from derivs.teaching.reading import read_chain

CHROMIUM, FIREFOX = shutil.which("chromium"), shutil.which("firefox-esr") or shutil.which("firefox")
PROJECTOR, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 664}
NETWORK = (
    "z1 = w11*x1 + w12*x2 + b1; z2 = w21*x1 + w22*x2 + b2; h1 = relu(z1); h2 = tanh(z2); u1 = v1*h1;"
    "u2 = v2*h2; s = u1 + u2 + c; a = sigmoid(s); r = a - y; L = r^2/2"
)
NETWORK_AT = "w11=.5,w12=-.3,w21=.8,w22=.2,x1=1,x2=2,b1=.3,b2=-.1,v1=1.5,v2=-.7,c=.1,y=1"
LONG_NAMES = "hidden_pre = weight_in*feature_value + bias_in; h = relu(hidden_pre); L = 7e-6*log(h + 1)*h"


def write_lesson(directory, *arguments):
    result = CliRunner().invoke(main, ["lesson", *arguments, "-o", str(directory / "lesson.html")])
    assert result.exit_code == 0, result.output
    return directory / "lesson.html"


@pytest.fixture(scope="module")
def lesson(tmp_path_factory):
    return write_lesson(tmp_path_factory.mktemp("lesson"))


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return write_lesson(tmp_path_factory.mktemp("network"), NETWORK, "--at", NETWORK_AT)


@pytest.fixture(scope="module")
def context():
    if not CHROMIUM:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM).new_context(offline=True)


@contextmanager
def open_page(context, path, fragment="", viewport=PROJECTOR):
    """The page, which must log nothing, raise nothing and request nothing but itself."""
    with context.new_page() as page:
        errors = []
        page.set_viewport_size(viewport)
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on(
            "request", lambda request: request.url.startswith(path.as_uri()) or errors.append(request.url)
        )
        page.goto(path.as_uri() + fragment)
        yield page
        assert not errors


def parse_numbers(text):
    return [float(part) for part in text.replace("−", "-").split(",")]


def read_graph(page):
    """The text of each visible number in the graph, by its key."""
    script = "nodes => Object.fromEntries(nodes.map(node => [node.dataset.number, node.textContent]))"
    return page.locator("#graph text:not(.unknown) [data-number]").evaluate_all(script)


def compute_graph(formulas, at):
    numbers = collect_numbers(Evaluation.compute(*read_chain(formulas, at, None, None)))
    return {key: typeset_number(value) for key, value in numbers.items() if not re.match("term|kink", key)}


def read_slide(page):
    return parse_numbers(
        ",".join(page.locator("li:visible [data-number]").all_text_contents())
        .replace("(", "")
        .replace(")", "")
    )


def read_descent(page):
    """θ, the loss, the gradient and the next step."""
    return parse_numbers(",".join(page.locator("dd").all_text_contents()))


def compute_descent(setting, start, step):
    run = hill.run_descent(setting, np.array(start))
    numbers = [*run.theta[step], run.loss[step], *run.gradient[step], *(-setting.rate * run.gradient[step])]
    return pytest.approx(numbers, abs=5.1e-4)


def press_key(page, key, count=1):
    for _ in range(count):
        page.keyboard.press(key)


def get_center(page, selector):
    box = page.locator(selector).bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def list_clipped(page, selector, container="html"):
    """The text of the matching elements that are not wholly inside both `container` and the window."""
    script = """(nodes, container) => nodes.filter(node => {
        const box = node.getBoundingClientRect(), frame = node.closest(container).getBoundingClientRect();
        return box.left < Math.max(frame.left, 0) - 1 || box.right > Math.min(frame.right, innerWidth) + 1
            || box.top < Math.max(frame.top, 0) - 1 || box.bottom > Math.min(frame.bottom, innerHeight) + 1;
    }).map(node => node.textContent)"""
    assert page.locator(selector).count()
    return page.locator(selector).evaluate_all(script, container)


def test_evaluator_matches_python_for_every_function(context, lesson):
    rng, cases, expected = np.random.default_rng(0), [], []
    calls = [f"{name}({'u, v' if count == 2 else 'u'})" for name, count in SCALAR_FUNCTIONS.items()]
    for formula in [*calls, "u^v", "-u^3", "pi*u/(v - e)", "1/log(u - u)", "1/(1/(u - u))"]:
        tree = parse_formula(formula)
        for u, v in (rng.normal(size=(20, 2)) * np.geomspace(0.1, 8, 20)[:, None]).tolist():
            cases.append([export_tree(tree, "uv"), [["u", u], ["v", v]]])
            expected.append(evaluate(tree, {"u": u, "v": v}))
    with open_page(context, lesson) as page:
        script = "cases => cases.map(([tree, values]) => evaluateTree(tree, new Map(values)))"
        np.testing.assert_allclose(page.evaluate(script, cases), expected, rtol=1e-11)


@pytest.mark.parametrize("formulas", [None, NETWORK, LONG_NAMES, "max(x, y)*abs(x - 1)/sqrt(x^2 + y^2)"])
def test_evaluator_matches_python_at_random_inputs(context, lesson, formulas):
    names = "weight_in,feature_value,bias_in" if formulas == LONG_NAMES else None
    chain, rng = read_chain(formulas, None, names, None)[0], np.random.default_rng(1)
    points = [{name: rng.normal() for name in chain.inputs} for _ in range(10)]
    with open_page(context, lesson) as page:
        script = "([chain, points]) => points.map(point => evaluateChain(chain, Object.entries(point)))"
        for point, numbers in zip(points, page.evaluate(script, [export_chain(chain), points]), strict=True):
            assert numbers == pytest.approx(collect_numbers(Evaluation.compute(chain, point)), rel=1e-10)


def test_format_number_matches_python(context, lesson):
    values = [
        0.0,
        -0.0,
        7e-6,
        1e-4,
        99999.7,
        *np.random.default_rng(0).normal(size=200) * np.logspace(-20, 20, 200),
    ]
    with open_page(context, lesson) as page:
        assert page.evaluate("values => values.map(formatNumber)", values) == [*map(typeset_number, values)]
    assert typeset_number(-7e-6) == "−7×10⁻⁶"


def test_steps_reveal_numbers_of_manual(context, lesson):
    a, dz = manual.sigmoid(0.75), manual.logit_loss_derivative(0.75, 1)
    da, local = manual.loss_derivative(a, 1), manual.sigmoid_derivative(0.75)
    with open_page(context, lesson) as page:
        assert set(read_graph(page)) == {f"value:{name}" for name in ("w1", "x1", "w2", "x2", "b", "y")}
        press_key(page, "ArrowRight", 6)
        assert read_slide(page) == pytest.approx([local, da, local, dz], 1e-4)
        assert read_graph(page)["gradient:z"] == typeset_number(dz)
        press_key(page, "ArrowLeft")
        assert "gradient:z" not in read_graph(page)
        press_key(page, "a")
        assert read_slide(page) == pytest.approx([2 * dz, 0.5 * dz, dz], 1e-4)
        assert "Verified" in page.locator("li:visible").inner_text()


def test_editing_an_input_updates_every_number(context, network):
    with open_page(context, network) as page:
        press_key(page, "a")
        page.get_by_label("x1", exact=True).fill("")
        page.keyboard.type("12.5")  # The keys 1 and 2 must not change the part here.
        edited = NETWORK_AT.replace("x1=1", "x1=12.5")
        assert read_graph(page) == compute_graph(NETWORK, edited) != compute_graph(NETWORK, NETWORK_AT)
        assert "Verified" not in page.locator("li:visible").inner_text()

        x, y = get_center(page, "[aria-label='Drag v2']")
        page.mouse.move(x - 10, y)
        page.mouse.down()
        page.mouse.move(x + 20, y, steps=2)
        page.mouse.up()
        dragged = float(page.get_by_label("v2", exact=True).input_value())
        expected = compute_graph(NETWORK, edited.replace("v2=-.7", f"v2={dragged}"))
        assert dragged > 0 and read_graph(page) == expected

        page.get_by_label("c", exact=True).fill("1,5")
        assert page.locator("input:invalid").count() == 1 and read_graph(page) == expected
        page.get_by_label("Restore the inputs").click()
        assert read_graph(page) == compute_graph(NETWORK, NETWORK_AT)
        assert "Verified" in page.locator("li:visible").inner_text()


def test_undefined_values_are_named(context, lesson):
    with open_page(context, lesson) as page:
        press_key(page, "a")
        page.get_by_label("b", exact=True).fill("100")  # The sigmoid rounds to 1, so log(1 - a) has a pole.
        numbers = read_graph(page)
        assert (numbers["value:a"], numbers["value:L"], numbers["gradient:b"]) == (
            "1",
            "undefined",
            "undefined",
        )


def test_notation_forks_and_kinks(context, tmp_path):
    path = write_lesson(
        tmp_path,
        LONG_NAMES.replace("L = 7e-6*", "g = 7e-6*h; L = g*"),
        "--at",
        "weight_in=2,feature_value=1,bias_in=0",
    )
    with open_page(context, path) as page:
        text = page.locator("main").text_content()
        assert not re.search(r"[{}]|\de[-−+]|sign", text)
        assert "7×10⁻⁶" in text and "1[hiddenpre>0]" in text
        words = set(re.findall(r"[a-z_]+", " ".join(page.locator("#graph text").all_text_contents())))
        assert {word.removeprefix("d") for word in words} - {""} == {
            *"weight_in feature_value bias_in hidden_pre h g relu log".split()
        }
        press_key(page, "ArrowRight", 9)
        assert page.locator("li:visible").inner_text().startswith("Fork")
        press_key(page, "ArrowRight")
        assert not page.locator("[data-kink]:visible").count()
        page.get_by_label("weight_in", exact=True).fill("0")
        assert "kink of relu(hidden_pre)" in page.locator("[data-kink]:visible").inner_text()


@pytest.mark.parametrize("viewport", [PROJECTOR, PHONE], ids=["projector", "phone"])
def test_large_network_is_legible_and_follows_step(context, network, viewport):
    with open_page(context, network, viewport=viewport) as page:
        slides = page.locator("#slides li").all()
        for step in [*range(0, len(slides), 4), len(slides) - 1]:
            page.evaluate("step => players.chain.render(step)", step)
            node = slides[step].get_attribute("data-highlighted").split()[0]
            assert not list_clipped(page, f"#graph [data-part='{node}']", "#graph")
            assert not list_clipped(page, "li:visible > :visible, li:visible span", "li")
        assert page.locator("li:visible [data-number]").count() == 12
        assert page.evaluate("graph.getScreenCTM().a * graph.getAttribute('font-size')") >= 16
        script = "nodes => Math.min(...nodes.map(node => parseFloat(getComputedStyle(node).fontSize)))"
        assert (
            page.locator("body :is(p, a, math, button, input, span, footer, figcaption)").evaluate_all(script)
            >= 16
        )
        assert list_clipped(page, "#graph [data-part='node:L']", "#graph")
        page.mouse.click(*get_center(page, "#overview [data-part='node:L']"))
        assert not list_clipped(page, "#graph [data-part='node:L']", "#graph")


def test_long_chain_wraps_to_fit_projector(context, tmp_path):
    formulas = "a = x^2; b = sin(a); c = 2*b; d = cos(c); f = tanh(d); L = f^2"
    with open_page(context, write_lesson(tmp_path, formulas, "--at", "x=1")) as page:
        assert not list_clipped(page, "#graph g", "#graph")
        assert not page.locator("#overview").is_visible()


@pytest.mark.parametrize("viewport", [PROJECTOR, PHONE], ids=["projector", "phone"])
def test_first_screen_holds_controls_picture_and_numbers(context, lesson, viewport):
    with open_page(context, lesson, viewport=viewport) as page:
        assert not list_clipped(page, "[data-input]", "#inputs")
        assert not list_clipped(page, "button:visible, li:visible, #graph [data-part='node:w1']")
        press_key(page, "2")
        page.locator("#contours").wait_for()
        assert not list_clipped(page, "button:visible, #settings, #contours, dd")
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]


def test_presets_follow_gradient_of_manual(context, lesson):
    with open_page(context, lesson, "#descent") as page:
        for setting in hill.SETTINGS:
            page.get_by_label(setting.method).check()
            page.get_by_label(setting.regime).check()
            for step in (7, hill.STEPS):
                page.get_by_label("Step", exact=True).last.fill(str(step))
                assert read_descent(page) == compute_descent(setting, hill.START, step)
            assert page.locator("[data-regime]:visible").get_attribute("data-regime") == setting.regime
            assert page.locator("#samples .ball").is_visible() == (setting.method == "stochastic")


def test_click_on_contours_moves_start(context, lesson):
    with open_page(context, lesson, "#descent") as page:
        x, y = get_center(page, "#contours .ball")
        surface_x, _ = get_center(page, "#surface .ball")
        page.mouse.click(x - 200, y)
        start = read_descent(page)[:2]
        assert get_center(page, "#contours .ball") == pytest.approx((x - 200, y), abs=1.5)
        assert start[0] < hill.START[0] - 4 and start[1] == pytest.approx(hill.START[1], abs=0.03)
        assert get_center(page, "#surface .ball")[0] < surface_x - 50, "b runs the same way in both figures"
        press_key(page, "ArrowRight", 5)
        assert read_descent(page) == compute_descent(hill.SETTINGS[1], start, 5)


def test_rate_slider_reaches_divergence(context, lesson):
    with open_page(context, lesson, "#descent") as page:
        press_key(page, "ArrowRight", 10)
        for log_rate, regime in [(-2, "too small"), (0, "good"), (1, "oscillating"), (2, "diverging")]:
            page.get_by_label("Rate α").fill(str(log_rate))
            setting = hill.Setting("batch", regime, 10.0**log_rate)
            assert read_descent(page) == compute_descent(setting, hill.START, 10)
            assert page.locator("[data-regime]:visible").get_attribute("data-regime") == regime
        assert page.locator("#contours .ball.outside").count() == 1
        assert not list_clipped(page, "#figures .ball:visible, #figures .trail", "svg")


@pytest.mark.parametrize("figure", ["surface", "contours"])
def test_ball_stops_on_cross_in_image(context, lesson, figure):
    with open_page(context, lesson, "#descent") as page:
        press_key(page, "a")
        x, y = get_center(page, f"#{figure} .ball")
        page.add_style_tag(content="figure path, .ball { display: none }")
        screenshot = page.screenshot(clip={"x": x - 1, "y": y - 1, "width": 3, "height": 3})
        assert matplotlib.image.imread(BytesIO(screenshot))[..., :3].min() < 0.25


def test_keyboard_plays_pauses_and_moves_start(context, lesson):
    with context.browser.new_context(offline=True) as isolated:  # The fake clock belongs to a context.
        isolated.clock.install(time=0)
        with open_page(isolated, lesson, "#descent") as page:
            page.clock.pause_at(60_000)
            for milliseconds in (1000, 5000):
                press_key(page, "p")
                page.clock.run_for(milliseconds)
            assert page.locator(".count:visible").inner_text() == "5 / 48"
            press_key(page, "r")
            while not page.locator("#contours:focus").count():
                press_key(page, "Tab")
            press_key(page, "ArrowUp", 2)
            assert read_descent(page)[:2] == [hill.START[0], hill.START[1] + 0.5]


@pytest.mark.parametrize("planted", ["<script>missing()</script>", '<img src="picture.png">'])
def test_open_page_detects_error_or_request(context, lesson, tmp_path, planted):
    (broken := tmp_path / "broken.html").write_text(lesson.read_text("utf-8") + planted, "utf-8")
    with pytest.raises(AssertionError), open_page(context, broken):
        pass


@pytest.mark.skipif(not FIREFOX, reason="firefox is not on PATH")
@pytest.mark.filterwarnings("ignore")  # Marionette's own deprecations and unclosed files
def test_firefox_renders_formulas_and_ball(lesson, tmp_path):
    from marionette_driver.marionette import Marionette

    prefs = {"network.dns.disabled": True}
    options = {"port": 0, "headless": True, "workspace": str(tmp_path), "prefs": prefs}
    firefox = Marionette(bin=FIREFOX, gecko_log=str(tmp_path / "gecko.log"), **options)
    try:
        firefox.start_session()
        firefox.navigate(lesson.as_uri())
        firefox.find_element("css selector", "[aria-label=b]").send_keys("5")
        for _ in range(6):
            firefox.find_element("css selector", "[data-view=chain] [name=step]").click()
        above, below, *_ = firefox.find_elements("css selector", "li:not([hidden]) mfrac > *")
        assert 0 < above.rect["y"] + above.rect["height"] <= below.rect["y"]
        local = firefox.find_element("css selector", "li:not([hidden]) .local").text
        assert local == typeset_number(manual.sigmoid_derivative(0.755))

        firefox.find_element("link text", "2. Follow it downhill").click()
        firefox.find_element("css selector", "[data-view=descent] [name=all]").click()
        for figure in ("surface", "contours", "losses"):
            ball = firefox.find_element("css selector", f"#{figure} .ball")
            pixels = matplotlib.image.imread(BytesIO(firefox.screenshot(ball, format="binary")))
            center = pixels[len(pixels) // 2, len(pixels) // 2, :3]
            assert 255 * center == pytest.approx([0xE8, 0x59, 0x0C], abs=2)
    finally:
        firefox.cleanup()
