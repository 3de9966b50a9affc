// Part 1: the inputs, the graph with its overview, and the slides.

const MAX_GRAPH_SCALE = 1.6;
const SCROLL_MARGIN = 12;
const slides = queryAll("#slides li");
const viewport = query("#graph");
const graph = query("svg", viewport);
const overview = query("#overview svg");
const inputControls = queryAll("[data-input]").map((element) => ({
  name: element.dataset.input,
  original: data.graph.numbers[`value:${element.dataset.input}`],
  field: query("[type=text]", element),
  slider: query("[type=range]", element),
}));
const inputValues = new Map();

function renderNumbers() {
  const isEdited = inputControls.some(({ name, original }) => inputValues.get(name) !== original);
  // Python evaluates each formula in high precision, so its numbers are used wherever they apply.
  const numbers = isEdited ? evaluateChain(data.graph.chain, inputValues) : data.graph.numbers;
  for (const element of queryAll("[data-number]")) {
    const text = formatNumber(numbers[element.dataset.number]);
    element.textContent = "operand" in element.dataset && /[−×]/.test(text) ? `(${text})` : text;
  }
  for (const warning of queryAll("[data-kink]")) warning.hidden = !numbers[warning.dataset.kink];
  for (const note of queryAll("[data-inputs]")) note.hidden = isEdited !== (note.dataset.inputs === "edited");
  query("#restore").disabled = !isEdited;
  fitNumbersToBoxes();
}

/** Condense a line whose number has outgrown its box. */
function fitNumbersToBoxes() {
  const lines = queryAll("rect ~ text[data-part]", graph);
  for (const line of lines) line.removeAttribute("textLength");
  const getLimit = (line) => query("rect", line.parentNode).width.baseVal.value - 4;
  for (const line of lines.filter((line) => line.getComputedTextLength() > getLimit(line))) {
    line.setAttribute("textLength", getLimit(line));
    line.setAttribute("lengthAdjust", "spacingAndGlyphs");
  }
}

/** Give the slider 200 round steps on either side of 0, which reach at least twice `value`. */
function scaleSlider(slider, value) {
  const size = Math.abs(value) >= 0.01 || value === 0 ? Math.max(Math.abs(value), 1) : Math.abs(value);
  const unit = 10 ** Math.ceil(Math.log10(size));
  const limit = Number((unit * (size > unit / 4 ? 2 : 0.5)).toPrecision(1));
  Object.assign(slider, { min: -limit, max: limit, step: Number((limit / 200).toPrecision(2)) });
  slider.value = value;
}

function restoreInputs() {
  for (const { name, original, field, slider } of inputControls) {
    inputValues.set(name, original);
    field.value = original;
    field.setCustomValidity("");
    scaleSlider(slider, original);
  }
  renderNumbers();
}

for (const { name, field, slider } of inputControls) {
  field.addEventListener("input", () => {
    const value = field.value.trim() ? Number(field.value.replace("−", "-")) : NaN;
    field.setCustomValidity(Number.isFinite(value) ? "" : "Type a number, such as -1.5");
    if (!Number.isFinite(value)) return;
    inputValues.set(name, value);
    if (Math.abs(value) > slider.max) scaleSlider(slider, value);
    slider.value = value;
    renderNumbers();
  });
  field.addEventListener("change", () => field.reportValidity());
  slider.addEventListener("input", () => {
    inputValues.set(name, slider.valueAsNumber);
    field.value = slider.value;
    field.setCustomValidity("");
    renderNumbers();
  });
}
query("#restore").addEventListener("click", restoreInputs);

/** Enlarge the graph to fill its viewport. It is never shrunk: it scrolls, and gets an overview. */
function scaleGraph() {
  const { width, height } = graph.viewBox.baseVal;
  const available = query("#graph-area").getBoundingClientRect();
  const scale = Math.min((available.width - 1) / width, (available.height - 1) / height);
  graph.style.width = `${width * clamp(scale, 1, MAX_GRAPH_SCALE)}px`;
  query("#overview").hidden = scale >= 1;
}

/** Scroll the first of `groups` into view, with as many of the others as fit beside it. */
function scrollToGroups(groups) {
  const boxes = groups.flatMap((group) => queryAll("rect, text", group)).map((part) => part.getBoundingClientRect());
  const frame = viewport.getBoundingClientRect();
  const getOffset = (start, end, size) => {
    let [low, high] = [boxes[0][start], boxes[0][end]];
    for (const box of boxes) {
      const [newLow, newHigh] = [Math.min(low, box[start]), Math.max(high, box[end])];
      if (newHigh - newLow <= size - SCROLL_MARGIN) [low, high] = [newLow, newHigh];
    }
    return (low + high - size) / 2 - frame[start];
  };
  viewport.scrollBy(getOffset("left", "right", viewport.clientWidth), getOffset("top", "bottom", viewport.clientHeight));
  renderOverviewFrame();
}

function renderOverviewFrame() {
  const { scrollLeft: x, scrollTop: y, clientWidth: width, clientHeight: height } = viewport;
  for (const [name, value] of Object.entries({ x, y, width, height })) query(".frame", overview).setAttribute(name, value);
}

function scrollToPointer(event) {
  if (!event.buttons) return;
  const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(overview.getScreenCTM().inverse());
  viewport.scrollTo(point.x - viewport.clientWidth / 2, point.y - viewport.clientHeight / 2);
}

overview.setAttribute("viewBox", graph.getAttribute("viewBox"));
overview.prepend(...queryAll("g", graph).map((group) => group.cloneNode(true)));
for (const text of queryAll("text", overview)) text.remove();
overview.addEventListener("pointerdown", scrollToPointer);
overview.addEventListener("pointermove", scrollToPointer);
viewport.addEventListener("scroll", renderOverviewFrame);

function renderSlide(step) {
  const revealed = new Set(slides.slice(0, step + 1).flatMap((slide) => slide.dataset.revealed.split(" ")));
  const highlighted = slides[step].dataset.highlighted.split(" ");
  slides.forEach((slide, index) => (slide.hidden = index !== step));
  for (const text of queryAll("text[data-part]", graph)) text.classList.toggle("unknown", !revealed.has(text.dataset.part));
  for (const group of queryAll("#graph-area g")) group.classList.toggle("highlighted", highlighted.includes(group.dataset.part));
  scaleGraph();
  const groups = new Map(queryAll("g", graph).map((group) => [group.dataset.part, group]));
  scrollToGroups(highlighted.map((key) => groups.get(key)));
}
