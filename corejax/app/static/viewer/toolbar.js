// The row of controls over the viewer.

import { button, element } from "../dom.js";
import { stripLogMenu } from "./strip-log.js";
import { ZOOM_STEP } from "./viewer.js";

// Why a depth cannot be shown, if it cannot.
function outOfRange(core, hole, depth) {
  const holds = ({ start, end }) => start - 1e-6 <= depth && depth <= end + 1e-6;
  if (holds(hole)) return "";
  const others = [...core.holes.values()].filter(holds).map(({ name }) => name);
  const hint = others.length ? ` It is in ${others.slice(0, 3).join(", ")}${others.length > 3 ? " and others" : ""}.` : "";
  return `${core.depthText(depth)} is outside ${hole.name}, which runs from ${core.rangeText(hole.start, hole.end)}.${hint}`;
}

// A comma before one or two last digits is a decimal mark, and one before three and a point or the end marks thousands.
function typedDepth(text, unit) {
  const number = text.trim().replace(new RegExp(` ?${unit}$`), "");
  return Number(number.replace(/,(?=\d{1,2}$)/, ".").replace(/(?<=^[1-9]\d?),(?=\d{3}(\.|$))/, "") || NaN);
}

function depthField(viewer, say) {
  const { core } = viewer, field = element("input", { id: "depth", inputMode: "decimal", autocomplete: "off", ariaLabel: "Go to depth", placeholder: `Go to depth (${core.content.unit})` });
  const go = (event) => {
    event.preventDefault();
    const depth = typedDepth(field.value, core.content.unit) * core.content.unit_m, { hole } = viewer;
    const fault = Number.isNaN(depth) ? "Type a depth, such as 12.5." : outOfRange(core, hole, depth);
    if (fault) return say(fault);
    viewer.show(hole.name, depth);
    viewer.paint();
    viewer.canvas.focus({ preventScroll: true });
    const [from, to] = hole.span(depth - 1e-6, depth + 1e-6);
    return say(from < to ? "" : `There is no picture at ${core.depthText(depth)}.`);
  };
  field.oninput = () => say("");
  return element("form", { onsubmit: go }, field);
}

function trackMenu(viewer, overlays) {
  const boxes = [];
  const choice = ({ id, title, isOffAtFirst, apply }) => {
    const box = element("input", { type: "checkbox", onchange: () => viewer.switch(id, box.checked) });
    boxes.push(() => { box.checked = viewer.isOn(id, !isOffAtFirst); apply?.(box.checked); });
    return element("label", {}, box, title);
  };
  const tracks = viewer.tracks.filter((track) => !track.isAlwaysOn).map(choice);
  const list = element("div", {}, element("b", {}, "Over the core"), ...overlays.map(choice), element("b", {}, "Tracks"), ...tracks);
  const follow = () => boxes.forEach((update) => update());
  viewer.addEventListener("tracks", follow);
  follow();
  return element("details", { className: "menu" }, element("summary", {}, "Tracks"), list);
}

// With `isLabelling`, the overlays start on. `loadRange(hole, top, bottom)` fetches what a printed page needs.
export function toolbar(viewer, { isLabelling = false, loadRange = () => {} } = {}) {
  const notice = element("p", { id: "notice", role: "alert" }), say = (text) => { notice.textContent = text; };
  const holes = element("select", { id: "hole", ariaLabel: "Hole" }, ...[...viewer.core.holes.keys()].map((name) => new Option(name, name)));
  holes.onchange = () => { viewer.showHole(holes.value, viewer.isWhole ? 0 : viewer.pxPerM); holes.blur(); };
  viewer.addEventListener("view", () => { holes.value = viewer.hole.name; say(""); });
  const overlays = [
    { id: "wash", title: "Predicted classes", isOffAtFirst: !isLabelling, apply: (isOn) => { viewer.coreTrack.showsWash = isOn; } },
    { id: "marks", title: "Labelled patches", isOffAtFirst: !isLabelling, apply: (isOn) => { viewer.coreTrack.showsLabels = isOn; } },
  ];
  const row = element("div", { className: "toolbar" }, holes, depthField(viewer, say),
    button("−", () => viewer.zoom(1 / ZOOM_STEP), { ariaLabel: "Zoom out" }), button("+", () => viewer.zoom(ZOOM_STEP), { ariaLabel: "Zoom in" }),
    button("Whole hole", () => viewer.moveTo(0, 0)), trackMenu(viewer, overlays), stripLogMenu(viewer, loadRange, say), notice);
  addEventListener("pointerdown", ({ target }) => row.querySelectorAll("details").forEach((menu) => { menu.open &&= menu.contains(target); }));
  return row;
}
