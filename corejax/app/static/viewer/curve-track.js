// A track of measurements: a line for a wireline curve, a dot for each plug, or a bar for each sampled interval.

import { firstFrom } from "./core.js";
import { FAINT } from "./frame.js";

const CURVE_INK = "#1f4e79";
const MARGIN = 4; // px
const shortNumber = (value) => String(Number(value.toPrecision(5)));

export class CurveTrack {
  constructor(curve) {
    const title = curve.unit ? `${curve.name} (${curve.unit})` : curve.name;
    Object.assign(this, { curve, title, id: `curve ${title}`, width: curve.name.length > 10 ? 84 : 62, grow: 0.6, isOffAtFirst: !curve.is_shown });
    this.heading = curve.name;
    this.unit = [curve.unit, curve.is_log && "log"].filter(Boolean).join(", ");
    this.ends = [curve.low, curve.high].map(shortNumber);
  }

  hasHole(hole) { return Object.hasOwn(this.curve.holes, hole.name); }

  xOf(value, width) {
    const { low, high, is_log } = this.curve;
    const along = is_log ? Math.log(Math.max(value, low) / low) / Math.log(high / low) : (value - low) / (high - low);
    return MARGIN + Math.max(0, Math.min(1, along)) * (width - 2 * MARGIN);
  }

  // The places of the samples that may show between two depths.
  *between(series, top, bottom) {
    const end = Math.min(firstFrom(series.top_m, bottom) + 1, series.values.length);
    for (let i = Math.max(0, firstFrom(series.top_m, top - series.longest_m) - 1); i < end; i++) yield i;
  }

  draw(pen, frame, width) {
    const { low, high, is_log, holes } = this.curve, lines = is_log ? Math.round(Math.log10(high / low)) : 2;
    pen.fillStyle = FAINT;
    for (let line = 0; line <= lines; line++) pen.fillRect(Math.round(MARGIN + line / lines * (width - 2 * MARGIN)), 0, 1, frame.height);
    Object.assign(pen, { strokeStyle: CURVE_INK, fillStyle: CURVE_INK, lineJoin: "bevel" });
    for (const series of holes[frame.hole.name]) {
      if (series.is_line) this.drawLine(pen, frame, width, series);
      else this.drawSamples(pen, frame, width, series);
    }
  }

  // Samples that share a line of pixels are drawn as its least and greatest value.
  drawLine(pen, frame, width, series) {
    let line = null, isDown = false;
    const finish = () => {
      if (line) for (const value of new Set([line.least, line.most])) pen[isDown ? "lineTo" : "moveTo"](this.xOf(value, width), line.y);
      isDown = Boolean(line);
      line = null;
    };
    pen.beginPath();
    for (const i of this.between(series, frame.top, frame.bottom)) {
      const value = series.values[i], y = frame.yOf(series.top_m[i]);
      if (line && (value === null || y - line.y >= 1)) finish();
      if (value === null) isDown = false;
      else if (line) Object.assign(line, { least: Math.min(line.least, value), most: Math.max(line.most, value) });
      else line = { y, least: value, most: value };
    }
    finish();
    pen.stroke();
  }

  // A value that is only a limit, such as < 0.01, is hollow.
  drawSamples(pen, frame, width, series) {
    for (const i of this.between(series, frame.top, frame.bottom)) {
      if (series.values[i] === null) continue;
      const x = this.xOf(series.values[i], width), y = frame.yOf(series.top_m[i]), height = frame.yOf(series.bottom_m[i]) - y;
      pen.beginPath();
      if (height) pen.rect(MARGIN, y, Math.max(1, x - MARGIN), Math.max(1, height - 1));
      else pen.arc(x, y, 2.5, 0, 2 * Math.PI);
      pen[series.limits[i] ? "stroke" : "fill"]();
    }
  }

  read(frame, x, y) {
    const depth = frame.depthAt(y);
    return this.curve.holes[frame.hole.name].flatMap((series) => {
      const { top_m, bottom_m, values, limits } = series, reach = 8 / frame.pxPerM + (series.is_line ? top_m[1] - top_m[0] : 0);
      const apart = (i) => Math.max(top_m[i] - depth, depth - bottom_m[i], 0);
      const [i] = [...this.between(series, depth - reach, depth + reach)].filter((near) => values[near] !== null).sort((a, b) => apart(a) - apart(b));
      if (!(apart(i) <= reach)) return [];
      const where = bottom_m[i] > top_m[i] ? `from ${frame.core.rangeText(top_m[i], bottom_m[i])}` : `at ${frame.core.depthText(top_m[i])}`;
      return [`${this.curve.name}: ${["< ", "", "> "][limits[i] + 1]}${values[i]} ${this.curve.unit}`, `measured ${where}`];
    });
  }
}
