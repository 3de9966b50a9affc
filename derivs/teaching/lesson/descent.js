// Part 2: gradient descent from any start, at any learning rate.

const problem = data.descent;
const settings = query("#settings").elements;
const lastDescentStep = problem.batches.batch.length - 1;
// A run is classified by its last steps, and by how far their losses are above the minimum.
const FINAL_STEPS = 12;
const CONVERGED_EXCESS = 0.1;
const DIVERGED_LOSS = 4;
const START_KEY_STEP = 0.25;
let start = problem.start;
let rate = null;
let frames = [];

/** The mean loss and gradient of the samples at `rows`. */
function evaluateBatch([b, w], rows) {
  const results = rows.map((row) => evaluateChain(problem.chain, Object.entries({ b, w, ...problem.samples[row] })));
  const getMean = (key) => results.reduce((sum, numbers) => sum + numbers[key], 0) / rows.length;
  return { loss: getMean("value:L"), gradient: [getMean("gradient:b"), getMean("gradient:w")] };
}

function runDescent() {
  let theta = start;
  frames = problem.batches[settings.method.value].map((rows) => {
    const { gradient } = evaluateBatch(theta, rows);
    const move = gradient.map((component) => -rate * component);
    const frame = { theta, rows, gradient, move, loss: evaluateBatch(theta, problem.batches.batch[0]).loss };
    theta = theta.map((component, axis) => component + move[axis]);
    return frame;
  });
}

function classifyRun() {
  const losses = frames.slice(-FINAL_STEPS).map((frame) => frame.loss);
  const excess = losses.reduce((sum, loss) => sum + loss, 0) / FINAL_STEPS - problem.minLoss;
  const riseCount = losses.filter((loss, index) => loss > 1.001 * losses[index - 1]).length;
  if (riseCount && Math.max(...losses) > Math.max(DIVERGED_LOSS, frames[0].loss)) return "diverging";
  if (riseCount >= FINAL_STEPS / 3 && (settings.method.value === "batch" || excess > CONVERGED_EXCESS)) return "oscillating";
  return excess > CONVERGED_EXCESS ? "too small" : "good";
}

function projectPoint(figure, point) {
  const multiplyRow = (row) => [...point, 1].reduce((sum, coordinate, index) => sum + row[index] * coordinate, 0);
  const [x, y, scale] = problem.figures[figure].projection.map(multiplyRow);
  return [x / scale, y / scale];
}

/** SVG path data for the parts of a polyline that lie within the figure's axes (Liang and Barsky's clipping). */
function buildPath(figure, points) {
  const segments = points.slice(1).map((to, index) => {
    const from = points[index];
    let [enter, leave] = [0, 1];
    problem.figures[figure].limits.forEach((limits, axis) => {
      const crossings = limits.map((limit) => (limit - from[axis]) / (to[axis] - from[axis]));
      enter = Math.max(enter, Math.min(...crossings));
      leave = Math.min(leave, Math.max(...crossings));
    });
    const getPixel = (t) => projectPoint(figure, from.map((value, axis) => value + t * (to[axis] - value)));
    return enter < leave ? `M${getPixel(enter)}L${getPixel(leave)}` : "";
  });
  return segments.join("");
}

/** A ball that has left the axes is drawn hollow, at their edge. */
function renderMarks(figure, trail, preview, ballPoint) {
  query(`#${figure} .trail`).setAttribute("d", buildPath(figure, trail));
  query(`#${figure} .preview`).setAttribute("d", buildPath(figure, preview));
  const ball = query(`#${figure} .ball`);
  ball.style.display = ballPoint ? "" : "none";
  if (!ballPoint) return;
  const inside = ballPoint.map((value, axis) => clamp(value, ...problem.figures[figure].limits[axis]));
  ball.classList.toggle("outside", inside.some((value, axis) => value !== ballPoint[axis]));
  projectPoint(figure, inside).forEach((pixel, axis) => ball.setAttribute(["cx", "cy"][axis], pixel));
}

function renderDescent(step) {
  const { theta, loss, gradient, move, rows } = frames[step];
  const paths = {
    surface: frames.map((frame) => [...frame.theta, frame.loss]),
    contours: frames.map((frame) => frame.theta),
    losses: frames.map((frame, index) => [index, Math.log10(frame.loss)]),
  };
  for (const [figure, path] of Object.entries(paths)) renderMarks(figure, path.slice(0, step + 1), path.slice(step), path[step]);
  const predict = (x) => evaluateTree(problem.prediction, new Map(Object.entries({ b: theta[0], w: theta[1], x })));
  const { x, y } = problem.samples[rows[0]];
  renderMarks("samples", problem.curveX.map((x) => [x, predict(x)]), [], rows.length === 1 ? [x, y] : null);

  // A fixed count of decimals keeps the numbers from jumping as the ball moves.
  const formatFixed = (value) => value.toFixed(3).replace(/^-(?=0\.0+$)/, "").replace("-", "−");
  for (const [id, values] of Object.entries({ theta, loss: [loss], gradient, move })) {
    query(`#${id}`).textContent = values.map(formatFixed).join(", ");
  }
  query("#rate").textContent = rate;
  const regime = classifyRun();
  for (const text of queryAll("[data-regime]")) text.hidden = text.dataset.regime !== regime;
  for (const text of queryAll("[data-method]")) text.toggleAttribute("hidden", text.dataset.method !== settings.method.value);
}

/** Take the rate from the checked preset, or else from the slider, which is logarithmic. */
function readSettings() {
  const preset = problem.presets.find((each) => each.method === settings.method.value && each.regime === settings.preset.value);
  if (preset) settings.logRate.value = Math.log10(preset.rate);
  rate = preset ? preset.rate : Number((10 ** settings.logRate.valueAsNumber).toPrecision(2));
  settings.logRate.ariaValueText = rate;
  runDescent();
}

const descentPlayer = createPlayer("descent", lastDescentStep, 250, renderDescent);

function moveStart(point) {
  start = point.map((value, axis) => clamp(Math.round(100 * value) / 100, ...problem.figures.contours.limits[axis]));
  runDescent();
  descentPlayer.render();
}

function moveStartToPointer(event) {
  const matrix = query("#contours svg").getScreenCTM().inverse();
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(matrix);
  const [[xScale, , xOffset], [, yScale, yOffset]] = problem.figures.contours.projection;
  moveStart([(x - xOffset) / xScale, (y - yOffset) / yScale]);
}

const contours = query("#contours");
query("svg", contours).addEventListener("click", moveStartToPointer);
query("svg", contours).addEventListener("mousemove", (event) => event.buttons === 1 && moveStartToPointer(event));
contours.addEventListener("keydown", (event) => {
  const direction = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowDown: [0, -1], ArrowUp: [0, 1] }[event.key];
  if (!direction) return;
  event.preventDefault();
  event.stopPropagation();
  moveStart(start.map((value, axis) => value + START_KEY_STEP * direction[axis]));
});
// The step is kept, so that two settings can be compared after the same number of steps.
query("#settings").addEventListener("input", (event) => {
  if (event.target === settings.logRate) for (const radio of settings.preset) radio.checked = false;
  readSettings();
  descentPlayer.render();
});
