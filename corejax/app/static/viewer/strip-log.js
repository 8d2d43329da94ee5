// A strip log on paper or as a PDF: the viewer's own tracks, drawn page by page at a true scale.

import { button, element, swatch } from "../dom.js";
import { ALERT, DOUBTFUL, Frame, UNSURE, arrange, headings, paint, roundStep } from "./frame.js";

const PX_PER_MM = 96 / 25.4; // as CSS has it
const PAPERS_MM = { A4: [210, 297], Letter: [215.9, 279.4], A3: [297, 420] };
const SCALES = [2, 5, 10, 20, 25, 40, 50, 100, 200, 500, 1000];
const MARGIN_MM = 10, SHARPNESS = 2.5, MOST_PAGES = 400, NARROWEST_TRACK_PX = 32;

const legendEntry = ({ name, colour }) => element("span", {}, swatch(colour), name);

export function legend(core) {
  const own = [...core.content.groups, ...(core.content.expert?.parts ?? [])].filter(({ is_class }) => !is_class);
  const groups = [...new Map(own.map((group) => [group.name, group])).values()];
  return element("div", { className: "key" }, ...core.classes.filter(({ isUnused }) => !isUnused).map(legendEntry), ...(groups.length ? [element("b", {}, "Groups"), ...groups.map(legendEntry)] : []));
}

// Paper has no tooltips, so the colours of the other tracks are explained too.
function printedLegend(viewer) {
  const key = legend(viewer.core), isShown = (id) => viewer.tracksFor(viewer.hole).some((track) => track.id === id);
  if (isShown("confidence")) key.append(legendEntry({ name: `Confidence: under ${viewer.core.content.doubtful_below}`, colour: UNSURE }));
  if (isShown("check")) key.append(...[{ name: "Check: disagrees with a label", colour: ALERT }, { name: "Check: doubtful", colour: DOUBTFUL }].map(legendEntry));
  return key;
}

function blankSheet(viewer, [width, height]) {
  const parts = { title: element("h2", {}, "Hole"), heads: element("div", { className: "headings" }), body: element("div", { className: "stage" }) };
  const sheet = element("section", { className: "sheet" }, ...Object.values(parts), printedLegend(viewer));
  Object.assign(sheet.style, { width: `${width - 2 * MARGIN_MM}mm`, height: `${height - 2 * MARGIN_MM - 1}mm` });
  return { sheet, ...parts };
}

// A frame for each page that has core on it. Pages start and end at round depths.
function pageFrames(holes, scale, heightPx) {
  const { unit_m } = holes[0].core.content, pxPerM = 1000 / scale * PX_PER_MM, most = heightPx / pxPerM / unit_m;
  const step = roundStep(most / 25) * unit_m, length = Math.floor(most * unit_m / step) * step, frames = [];
  for (const hole of holes) {
    const first = Math.floor(hole.start / step + 1e-6) * step;
    for (let page = 0; first + page * length < hole.end - 1e-6; page++) {
      const top = first + page * length, hasCore = hole.sections.some(({ top_m, bottom_m }) => bottom_m > top + 1e-6 && top_m < top + length - 1e-6);
      if (hasCore) frames.push(new Frame(hole, top, pxPerM, length * pxPerM));
    }
  }
  return frames;
}

async function pagePicture(viewer, frame, columns, width) {
  const canvas = element("canvas", {});
  await viewer.coreTrack.prepare(frame, SHARPNESS);
  viewer.coreTrack.left = 0;
  paint(canvas, columns, frame, width, SHARPNESS);
  const picture = element("img", { alt: "", src: canvas.toDataURL("image/jpeg", 0.92) });
  Object.assign(picture.style, { width: `${width}px`, height: `${frame.height}px` });
  await new Promise((resolve) => { picture.onload = resolve; });
  return picture;
}

// Fills `sheets`, which must be in the document, so that they can be measured.
async function drawSheets(sheets, viewer, { holes, scale, paper, loadRange, say }) {
  const { core } = viewer, trial = blankSheet(viewer, paper);
  sheets.append(trial.sheet);
  const width = trial.body.clientWidth, frames = pageFrames(holes, scale, trial.body.clientHeight);
  trial.sheet.remove();
  if (frames.length > MOST_PAGES) throw new Error(`that would be ${frames.length} pages, and the most is ${MOST_PAGES}; choose a smaller scale, or one hole`);
  for (const [number, frame] of frames.entries()) {
    say(`Drawing page ${number + 1} of ${frames.length}…`);
    await loadRange(frame.hole.name, frame.top, frame.bottom);
    const { sheet, title, heads, body } = blankSheet(viewer, paper);
    const columns = arrange(viewer.tracksFor(frame.hole).filter((track) => !track.isScreenOnly), frame, width);
    if (columns.some((column) => column.track.grow && column.width < NARROWEST_TRACK_PX)) throw new Error("so many tracks do not fit on this paper; switch some off, or choose A3");
    title.replaceChildren(element("span", {}, frame.hole.name), element("span", {}, core.rangeText(frame.top, frame.bottom)), element("small", {}, `Scale 1:${scale} · page ${number + 1} of ${frames.length}`));
    heads.append(...headings(columns));
    body.append(await pagePicture(viewer, frame, columns, width));
    sheets.append(sheet);
  }
}

async function printStripLog(viewer, choices) {
  document.getElementById("sheets")?.remove();
  const sheets = element("div", { id: "sheets" }), pageRule = new CSSStyleSheet(), [width, height] = choices.paper;
  const tidy = () => { sheets.remove(); document.adoptedStyleSheets = []; };
  document.body.append(sheets);
  try {
    await drawSheets(sheets, viewer, choices);
  } catch (error) {
    tidy();
    choices.say(`Not printed: ${error.message}.`);
    return;
  }
  choices.say("");
  pageRule.replaceSync(`@page { size: ${width}mm ${height}mm; margin: ${MARGIN_MM}mm; }`);
  document.adoptedStyleSheets = [pageRule];
  addEventListener("afterprint", tidy, { once: true });
  print();
}

export function stripLogMenu(viewer, loadRange, say) {
  const select = (id, options, chosen) => element("select", { id }, ...options.map(([text, value]) => new Option(text, value, false, value === chosen)));
  const scale = select("scale", SCALES.map((value) => [`1:${value}`, value]), 20), paper = select("paper", Object.keys(PAPERS_MM).map((name) => [name, name]));
  const which = select("which-holes", [["This hole", "this"], ["All holes", "all"]]);
  const start = button("Print, or save as PDF", async () => {
    const holes = which.value === "all" ? [...viewer.core.holes.values()] : [viewer.hole];
    menu.open = false;
    start.disabled = true;
    await printStripLog(viewer, { holes, scale: Number(scale.value), paper: PAPERS_MM[paper.value], loadRange, say });
    start.disabled = false;
  });
  const fields = Object.entries({ Scale: scale, Paper: paper, Holes: which }).map(([name, field]) => element("label", { className: "field" }, name, field));
  const help = element("small", {}, "It has the tracks that are on. For a true scale, print at 100 %.");
  const menu = element("details", { className: "menu" }, element("summary", {}, "Strip log"), element("div", {}, ...fields, start, help));
  return menu;
}
