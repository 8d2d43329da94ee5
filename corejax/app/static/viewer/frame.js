// One hole at one scale, and the tracks side by side on it. The screen and each printed page are a frame.

import { element } from "../dom.js";

export const INK = "#1c1c24", FAINT = "#d9d9e0", ACCENT = "#332288", ALERT = "#cc3311", DOUBTFUL = "#9a9aa6", UNSURE = "#e8a33d";
export const FONT = "11px system-ui, sans-serif";
const GAP = 4; // px between tracks
const MOST_SQUEEZED = 0.9, MOST_GROWN = 300; // of a track's width, and in px
const HEADING_PX = 10.5, SMALLEST_HEADING_PX = 6.5;
const textGauge = Object.assign(element("canvas", {}).getContext("2d"), { font: FONT });

export class Frame {
  constructor(hole, top, pxPerM, height) {
    Object.assign(this, { hole, top, pxPerM, height, core: hole.core });
    this.bottom = this.depthAt(height);
    this.patchPx = pxPerM * this.core.content.patch_m;
  }

  depthAt(y) { return this.top + y / this.pxPerM; }
  yOf(depth) { return (depth - this.top) * this.pxPerM; }
  spanAt(y) { return this.hole.span(this.depthAt(y), this.depthAt(y + 1)); }

  // Lines of pixels that show the same rows of core, as { y, height, span }. Gaps in the core have none.
  get slices() {
    if (this.found) return this.found;
    this.found = [];
    for (let y = 0, last; y < this.height; y++) {
      const span = this.spanAt(y);
      if (span[0] === span[1]) last = null;
      else if (last?.span[0] === span[0] && last.span[1] === span[1]) last.height++;
      else this.found.push(last = { y, height: 1, span });
    }
    return this.found;
  }
}

// Each track's { track, x, width }. The core takes what its scale needs, as far as the others can give way.
export function arrange(tracks, frame, width) {
  const sum = (of) => tracks.reduce((total, track) => total + of(track), 0), room = width - GAP * tracks.length;
  const fixed = sum((track) => (track.isFixed ? track.width : 0)), least = sum((track) => (track.grow ? track.width : 0));
  const coreWidth = sum((track) => (track.wanted ? Math.max(track.width, Math.min(track.wanted(frame), room - fixed - MOST_SQUEEZED * least)) : 0));
  const spare = room - fixed - coreWidth - least, growth = spare / sum((track) => track.grow ?? 0);
  const shared = (track) => (spare > 0 ? track.width + Math.min(track.grow * growth, MOST_GROWN) : track.width * (1 + spare / least));
  let x = 0;
  return tracks.map((track) => {
    const column = { track, x, width: Math.max(8, Math.floor(track.isFixed ? track.width : track.grow ? shared(track) : coreWidth)) };
    x += column.width + GAP;
    return column;
  });
}

// Whether tracks fit side by side, with `extra` px for the core.
export const fit = (tracks, width, extra) => tracks.reduce((sum, track) => sum + track.width + GAP, extra) <= width;

export function paint(canvas, columns, frame, width, sharpness) {
  const size = { width: Math.round(width * sharpness), height: Math.round(frame.height * sharpness) };
  if (canvas.width !== size.width || canvas.height !== size.height) Object.assign(canvas, size);
  const pen = canvas.getContext("2d", { alpha: false });
  pen.setTransform(sharpness, 0, 0, sharpness, 0, 0);
  Object.assign(pen, { fillStyle: "#fff", font: FONT, textBaseline: "middle" });
  pen.fillRect(0, 0, width, frame.height);
  for (const column of columns) {
    pen.save();
    pen.translate(column.x, 0);
    pen.beginPath();
    pen.rect(0, 0, column.width, frame.height);
    pen.clip();
    if (!column.track.isFixed) {
      pen.fillStyle = "#f7f7f9";
      pen.fillRect(0, 0, column.width, frame.height);
    }
    column.track.draw(pen, frame, column.width);
    pen.restore();
  }
  return pen;
}

// The font size at which each of `texts` fits a width, as far as that can be read.
function fittingFontPx(texts, width) {
  const widest = Math.max(...texts.map((text) => textGauge.measureText(text).width));
  return Math.max(SMALLEST_HEADING_PX, Math.min(HEADING_PX, parseFloat(FONT) * (width - 2) / widest));
}

// The title over each track, with the ends of its scale.
export function headings(columns) {
  return columns.map(({ track, x, width }) => {
    const ends = element("div", { className: "ends" }, ...(track.ends ?? []).map((end) => element("span", {}, end)));
    const text = (track.heading ?? track.title).replace(/(?<=\S)\(/g, " ("), title = element("div", {}, text);
    const heading = element("div", { className: "heading", title: track.help ?? track.title }, title, element("small", {}, track.unit ?? ""), ends);
    title.style.fontSize = `${fittingFontPx(text.split(" "), width)}px`;
    ends.style.fontSize = `${fittingFontPx([(track.ends ?? []).join("   ")], width)}px`;
    Object.assign(heading.style, { left: `${x}px`, width: `${width}px` });
    return heading;
  });
}

// The least of 1, 2, 5, 10, 20, … that is not below `least`.
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}
