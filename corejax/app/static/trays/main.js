// The list of photographs, the reading order, saving and the keyboard.

import { call } from "../api.js";
import { byId, element } from "../dom.js";
import { PhotoView, centreOf, isSideways } from "./photo-view.js";

const OPPOSITE = { left: "right", right: "left", top: "bottom", bottom: "top" };
const LENGTHS = ["top_m", "bottom_m", "full_m"];
const HINTS = {
  move: "Drag a corner or a whole row, or the blue dot to tilt it. Click a row, a pink box or a marker to choose it. ↑ and ↓ change the photograph.",
  row: "Drag from one corner of the row to the opposite one.",
  "not-rock": "Drag a box over a tag, a block, a gap or a plug hole. It is left out of the log.",
  marker: "Click a place whose depth you know. Lost core is then spread evenly between the known depths.",
};
let state, order = [], shownName = decodeURIComponent(location.hash.slice(1));

const nameOf = (tray) => JSON.stringify(tray.key);
const fileOf = (tray) => tray.key[1].split(/[\\/]/).at(-1);
const inUnit = (metres, decimals = 3) => Number((metres / state.unit_m).toFixed(decimals));

const view = new PhotoView(byId("photo"), {
  changed: () => send("save"),
  added(row) {
    const { rows } = view.tray, [left, top, right, bottom] = row.box, reading = readingOrder(rows.filter((other) => other !== row));
    const isTurned = right - left > bottom - top !== isSideways(row) && Math.max(right - left, bottom - top) > 3 * Math.min(right - left, bottom - top);
    if (isTurned) view.tray.rows = [{ ...row, up: isSideways(row) ? "top" : "left" }]; // all the others lay the wrong way
    else arrange(reading);
    send("save");
  },
  chose: () => { byId("drop").disabled = !view.chosen; },
  askDepth: () => parseFloat(prompt(`Depth here (${state.unit})`)?.replace(",", ".")) * state.unit_m,
  depth: (metres) => inUnit(metres, 2).toFixed(2),
});

const placeAcross = (row, up = row.up) => centreOf(row)[isSideways({ up }) ? 1 : 0];

function readingOrder(rows) {
  const first = placeAcross(rows.at(-1)) < placeAcross(rows[0]) ? -1 : 1;
  return { up: rows[0].up, first, snake: rows.length > 1 && rows[1].up === OPPOSITE[rows[0].up] };
}

function arrange({ up, first, snake }) {
  view.tray.rows.sort((a, b) => first * (placeAcross(a, up) - placeAcross(b, up)));
  view.tray.rows.forEach((row, i) => { row.up = snake && i % 2 ? OPPOSITE[up] : up; });
}

function listEntry(tray) {
  const note = tray.doubt || `${inUnit(tray.top_m)} to ${inUnit(tray.bottom_m)} ${state.unit}${tray.is_draft ? "" : " ✓"}`;
  const entry = element("button", { className: tray.doubt ? "doubted" : "", onclick: () => show(nameOf(tray)) }, fileOf(tray), element("small", {}, note));
  entry.setAttribute("aria-pressed", nameOf(tray) === shownName);
  return entry;
}

// The doubted photographs come first, and keep their places while the page is open.
function show(name) {
  const byName = new Map(state.trays.map((tray) => [nameOf(tray), tray])), doubted = state.trays.filter((tray) => tray.doubt);
  order = [...new Set([...order, ...doubted.map(nameOf), ...byName.keys()])].filter((known) => byName.has(known));
  shownName = byName.has(name) ? name : order[0];
  history.replaceState(null, "", `#${encodeURIComponent(shownName)}`);
  const tray = structuredClone(byName.get(shownName)), reading = readingOrder(tray.rows);
  byId("count").textContent = `${order.length} photographs, ${doubted.length} to check`;
  byId("trays").replaceChildren(...order.map((known) => listEntry(byName.get(known))));
  byId("trays").querySelector("[aria-pressed=true]").scrollIntoView({ block: "nearest" });
  byId("name").textContent = `${tray.key[0]}: ${fileOf(tray)}`;
  Object.assign(byId("doubt"), { hidden: !tray.doubt, textContent: `Check this: ${tray.doubt}.` });
  for (const id of LENGTHS) byId(id).value = inUnit(tray[id]);
  for (const unit of document.querySelectorAll(".unit")) unit.textContent = state.unit;
  byId("scale").textContent = `Recovery ${Math.round(100 * tray.recovery)} %. The rows are ${Math.round(tray.width_mm)} mm wide.`;
  for (const option of byId("up").options) option.hidden = isSideways({ up: option.value }) !== isSideways(reading);
  (isSideways(reading) ? ["at the top", "at the bottom"] : ["on the left", "on the right"]).forEach((words, i) => { byId("first").options[i].text = words; });
  [byId("up").value, byId("first").value, byId("snake").checked] = [reading.up, reading.first, reading.snake];
  byId("undo").disabled = !state.can_undo;
  view.show(tray);
}

function fail(text) {
  Object.assign(byId("failure-text"), { textContent: text }).parentElement.hidden = !text;
}

// Nothing else can be changed meanwhile. Whatever comes of it, the page then shows the table as it is on disk.
async function send(action) {
  if (view.isBusy) return false;
  view.isBusy = true;
  byId("status").textContent = action === "carry" ? "Carrying…" : "Saving…";
  const answer = await call(action, view.tray).catch((error) => fail(`Not saved: ${error.message}`));
  state = answer ?? await call("state").catch(() => state);
  if (answer) fail("");
  view.isBusy = false;
  show(shownName);
  byId("status").textContent = !answer ? "" : action === "carry" ? `Saved, with ${answer.carried} more photographs` : "Saved";
  return Boolean(answer);
}

function step(by) {
  show(order[Math.max(0, Math.min(order.indexOf(shownName) + by, order.length - 1))]);
}

function choose(tool) {
  view.tool = tool;
  for (const button of document.querySelectorAll("[data-tool]")) button.setAttribute("aria-pressed", button.dataset.tool === tool);
  byId("hint").textContent = HINTS[tool];
  view.draw();
}

const accept = async () => (await send("accept")) && step(1);

for (const button of document.querySelectorAll("[data-tool]")) button.onclick = () => choose(button.dataset.tool);
for (const id of LENGTHS) {
  byId(id).onchange = () => {
    view.tray[id] = byId(id).valueAsNumber * state.unit_m;
    if (Number.isFinite(view.tray[id])) send("save");
    else show(shownName);
  };
}
for (const id of ["up", "first", "snake"]) {
  byId(id).onchange = () => {
    arrange({ up: byId("up").value, first: Number(byId("first").value), snake: byId("snake").checked });
    send("save");
  };
}
byId("drop").onclick = () => view.dropChosen();
byId("undo").onclick = () => send("undo");
byId("carry").onclick = () => send("carry");
byId("accept").onclick = accept;
byId("dismiss").onclick = () => fail("");
byId("photo").addEventListener("pointerdown", () => document.activeElement.blur());

const KEYS = {
  m: () => choose("move"), escape: () => choose("move"), r: () => choose("row"), x: () => choose("not-rock"), d: () => choose("marker"),
  delete: () => view.dropChosen(), backspace: () => view.dropChosen(), z: () => send("undo"), enter: accept,
  arrowup: () => step(-1), arrowdown: () => step(1),
};
document.onkeydown = (event) => {
  const key = event.key.toLowerCase(), isTyping = event.target.matches("input, select") || (key === "enter" && event.target.matches("button"));
  if (isTyping || !KEYS[key] || event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
  event.preventDefault();
  KEYS[key]();
};

try {
  state = await call("state");
  show(shownName);
  choose("move");
} catch (error) {
  fail(error.message);
}
