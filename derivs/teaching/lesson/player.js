// The page's data, and the buttons that step through either part.

const query = (selector, root = document) => root.querySelector(selector);
const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const data = JSON.parse(query("#data").textContent);

/** Add the buttons to a view. `renderStep(step)` draws a step from 0 to `lastStep`. */
function createPlayer(view, lastStep, intervalMs, renderStep) {
  const bar = query(`[data-view=${view}] .player`);
  bar.append(query("#player").content.cloneNode(true));
  const slider = query("input", bar);
  slider.max = lastStep;
  let timer = null;

  function render(step = slider.valueAsNumber) {
    slider.value = step; // The slider clamps it.
    query(".count", bar).textContent = `${slider.value} / ${lastStep}`;
    renderStep(slider.valueAsNumber);
    if (slider.valueAsNumber === lastStep) stop();
  }
  function stop() {
    clearInterval(timer);
    timer = null;
    query("[name=play]", bar).textContent = "Play";
  }
  function goToStep(step) {
    stop();
    render(step);
  }
  function togglePlay() {
    if (timer !== null) return stop();
    timer = setInterval(() => render(slider.valueAsNumber + 1), intervalMs);
    query("[name=play]", bar).textContent = "Pause";
    render(slider.valueAsNumber === lastStep ? 0 : slider.valueAsNumber + 1);
  }

  const actions = {
    reset: () => goToStep(0),
    back: () => goToStep(slider.valueAsNumber - 1),
    step: () => goToStep(slider.valueAsNumber + 1),
    play: togglePlay,
    all: () => goToStep(lastStep),
  };
  for (const button of queryAll("button", bar)) button.addEventListener("click", actions[button.name]);
  slider.addEventListener("input", () => goToStep(slider.valueAsNumber));
  return { ...actions, render, stop };
}
