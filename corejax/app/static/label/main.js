// The classes, saving, undo and the keyboard.

import { byId, call, element } from "../api.js";
import { Cards } from "./cards.js";
import { CoreView } from "./core-view.js";

const ERASER = -1;
let state = { classes: [] }, chosen = 0, shown = "", waiting = 0, queue = Promise.resolve();
const made = []; // this tab's changes, for undo
const failed = []; // changes that are not on disk. They stay on the screen until they are saved or given up
let trouble = ""; // any other failure, until its cause is gone

function showStatus(text = byId("status").textContent) {
  byId("status").textContent = failed.length ? "" : text;
  byId("failure").hidden = !failed.length && !trouble;
  byId("failure-text").textContent = failed.length
    ? `Not saved: ${failed.length} change${failed.length > 1 ? "s" : ""}, because ${failed.at(-1).reason}`
    : trouble;
  byId("retry").hidden = !failed.length;
  byId("undo").disabled = !made.length;
}

function warn(text) {
  trouble = text;
  showStatus();
}

// Changes go one at a time, in order. "Saved" appears only once the server has them all on disk.
function save(path, change) {
  waiting++;
  showStatus("Saving…");
  queue = queue.then(() => call(path, change)).then(
    async (answer) => {
      if (answer.change) made.push(answer);
      trouble = "";
      await refresh().catch(() => {});
      return answer;
    },
    (error) => { failed.push({ path, change, reason: error.message }); },
  ).finally(() => showStatus(--waiting ? "Saving…" : "Saved"));
  return queue;
}

async function label(where) {
  if (chosen !== ERASER && !state.classes[chosen]) return warn("Add a class first");
  return save("label", { ...where, label: state.classes[chosen]?.name ?? null });
}

async function undo() {
  await queue;
  const last = made.pop();
  if (last && await save("undo", { change: last.change })) cards.forget(last.patches);
}

function rename(old) {
  const name = prompt(`Rename ${old} to`, old)?.trim();
  if (name) save("class", { name, old });
}

function choose(index) {
  chosen = index;
  render();
}

function classRow({ name, colour, count, f1 }, index) {
  const swatch = element("span", { className: "swatch" }), key = index < 20 ? `${index < 10 ? "" : "⇧"}${(index + 1) % 10}` : "";
  swatch.style.background = colour;
  const figures = element("small", { title: "Labels, and F1 on held-out blocks" }, f1 === null ? `${count}` : `${count} · ${f1.toFixed(2)}`);
  const button = element("button", { className: "choose", onclick: () => choose(index) }, element("kbd", {}, key), swatch, element("span", { className: "name" }, name), figures);
  button.setAttribute("aria-pressed", index === chosen);
  return element("div", { className: "class" }, button, element("button", { title: "Rename", onclick: () => rename(name) }, "✎"));
}

function render() {
  const rows = JSON.stringify([state.classes, chosen]), total = state.classes.reduce((sum, { count }) => sum + count, 0);
  if (rows !== shown) byId("classes").replaceChildren(...state.classes.map(classRow));
  shown = rows;
  byId("erase").setAttribute("aria-pressed", chosen === ERASER);
  const score = state.macro_f1 == null ? "No score yet: label two classes, at several depths." : `Macro F1 ${state.macro_f1.toFixed(2)} on held-out blocks.`;
  byId("score").textContent = `${total.toLocaleString("en")} labels. ${score}${state.scored < state.version ? " Updating…" : ""}`;
  cards.refresh();
}

async function refresh() {
  const next = await call("state");
  if (next.version < state.version || JSON.stringify(next) === JSON.stringify(state)) return;
  state = next;
  view.update(`${state.version}/${state.fitted}`, state.classes.map(({ colour }) => colour));
  render();
}

let pollFailure = null;

async function poll() {
  await refresh().then(
    () => { if (trouble === pollFailure) warn(""); },
    (error) => warn(pollFailure = error.message),
  );
  setTimeout(poll, state.fitted < state.version ? 60 : 300);
}

const core = await call("core");
const cards = new Cards({
  depth: (depth_m) => `${(depth_m / core.unit_m).toFixed(2)} ${core.unit}`,
  label, chosen: () => chosen, classes: () => state.classes, fail: (error) => warn(error.message),
  locate({ hole, depth_m, patch }) { byId("hole").value = hole; view.marked = patch; view.show(hole, depth_m); },
});
const view = new CoreView(byId("core"), core, { label, similar: (patch) => cards.load(patch) });

byId("hole").append(...[...new Set(core.sections.map(({ hole }) => hole))].map((hole) => new Option(hole, hole)));
byId("hole").onchange = ({ target }) => { view.show(target.value); target.blur(); };
byId("depth").placeholder = `Go to depth (${core.unit})`;
byId("depth").onchange = ({ target }) => { if (target.value) view.show(view.hole, target.valueAsNumber * core.unit_m); target.blur(); };
byId("overlay").onchange = ({ target }) => { view.overlay = target.checked; view.draw(); };
byId("zoom-in").onclick = () => view.zoom(1.4);
byId("zoom-out").onclick = () => view.zoom(1 / 1.4);
byId("erase").onclick = () => choose(ERASER);
byId("undo").onclick = undo;
byId("new-class").onsubmit = async (event) => {
  event.preventDefault();
  const name = byId("class-name").value.trim().replace(/\s+/g, " ");
  byId("class-name").value = ""; // the field keeps the focus, so that the next name is not taken for shortcuts
  if (name && await save("class", { name })) choose(state.classes.findIndex((other) => other.name === name));
};
byId("class-name").onkeydown = ({ key, target }) => { if (key === "Escape") target.blur(); };
byId("retry").onclick = () => failed.splice(0).forEach(({ path, change }) => save(path, change));
byId("dismiss").onclick = () => { failed.length = 0; trouble = ""; showStatus(""); };

const keys = {
  e: () => choose(ERASER), z: undo, n: () => cards.load(), p: () => byId("overlay").click(),
  "+": () => view.zoom(1.4), "=": () => view.zoom(1.4), "-": () => view.zoom(1 / 1.4),
  arrowdown: () => view.scroll(80), arrowup: () => view.scroll(-80), arrowright: () => view.scroll(0, 80), arrowleft: () => view.scroll(0, -80),
  pagedown: () => view.scroll(0.9 * view.canvas.clientHeight), pageup: () => view.scroll(-0.9 * view.canvas.clientHeight),
};
addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase(), digit = event.code.match(/^(?:Digit|Numpad)(\d)$/);
  if (event.repeat && key === "z") return;
  if (event.target.matches("input:not([type=checkbox]), select") || event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
  const index = digit && (Number(digit[1]) + 9) % 10 + 10 * event.shiftKey;
  if (digit && index < state.classes.length) choose(index);
  else if (keys[key]) keys[key]();
  else return;
  event.preventDefault();
});
addEventListener("beforeunload", (event) => { if (waiting || failed.length) event.preventDefault(); });

poll();
cards.load();
