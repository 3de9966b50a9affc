// Switching between the two parts, and the keyboard.

const KEY_ACTIONS = { arrowleft: "back", pageup: "back", arrowright: "step", pagedown: "step", p: "play", r: "reset", a: "all" };
const KEY_VIEWS = { 1: "chain", 2: "descent" };
const players = { chain: createPlayer("chain", slides.length - 1, 2500, renderSlide), descent: descentPlayer };
const getView = () => (location.hash === "#descent" ? "descent" : "chain");

function renderView() {
  for (const section of queryAll("[data-view]")) section.hidden = section.dataset.view !== getView();
  for (const link of queryAll("nav a")) link.ariaCurrent = link.hash === `#${getView()}` ? "page" : null;
  for (const player of Object.values(players)) player.stop();
  readSettings();
  players[getView()].render();
}

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const isTyping = event.target.matches("[type=text]") && !key.startsWith("page");
  const isAdjusting = event.target.matches("input") && key.startsWith("arrow");
  if (isTyping && key === "enter") event.target.blur();
  if (event.ctrlKey || event.metaKey || event.altKey || isTyping || isAdjusting) return;
  if (key in KEY_VIEWS) location.hash = KEY_VIEWS[key];
  if (key in KEY_ACTIONS) {
    event.preventDefault();
    players[getView()][KEY_ACTIONS[key]]();
  }
});
// After a change with the mouse, the arrow keys go back to stepping.
addEventListener("click", () => document.activeElement.matches(":focus-visible") || document.activeElement.blur());
addEventListener("hashchange", renderView);
addEventListener("pageshow", renderView);
addEventListener("resize", () => players[getView()].render());
restoreInputs();
renderView();
