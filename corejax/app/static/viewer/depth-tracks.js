// The tracks that say where one is.
//
// A track has an `id`, a `title` and a least `width`, and may `grow`. `draw(pen, frame, width)` paints it, and
// `read(frame, x, y)` gives lines of text for the pointer.

import { ACCENT, ALERT, DOUBTFUL, FAINT, Frame, INK, roundStep } from "./frame.js";
import { bands, largestClass } from "./class-tracks.js";

export const overviewTrack = () => ({
  id: "overview", title: "Whole hole", heading: "", help: "The whole hole. Drag to move.", width: 26, isFixed: true, isScreenOnly: true,
  depthAt: ({ hole, height }, y) => hole.start + (hole.end - hole.start) * y / height,
  draw(pen, frame, width) {
    const { hole, height } = frame, whole = new Frame(hole, hole.start, height / (hole.end - hole.start), height);
    for (const band of bands(whole, (slice) => largestClass(hole, "predicted", slice.span) ?? this.unknown)) {
      pen.fillStyle = band.shown.colour;
      pen.fillRect(7, band.y, width - 14, band.height);
    }
    const top = Math.max(1, whole.yOf(frame.top)), bottom = Math.min(height - 1, whole.yOf(frame.bottom));
    Object.assign(pen, { strokeStyle: ACCENT, lineWidth: 2 });
    pen.strokeRect(2, top, width - 4, Math.max(3, bottom - top));
  },
  unknown: { colour: FAINT },
  read: () => [],
});

export const rulerTrack = (core) => ({
  id: "ruler", title: `Depth (${core.content.unit})`, width: 62, isFixed: true, isAlwaysOn: true,
  draw(pen, frame, width) {
    const unit = core.content.unit_m, step = roundStep(44 / frame.pxPerM / unit), parts = String(step).includes("2") ? 4 : 5;
    const decimals = Math.max(0, -Math.floor(Math.log10(step) + 1e-9));
    Object.assign(pen, { fillStyle: INK, textAlign: "right" });
    pen.fillRect(width - 1, 0, 1, frame.height);
    for (let tick = Math.ceil(frame.top / unit / step * parts - 1e-6); tick * step / parts * unit <= frame.bottom + 1e-9; tick++) {
      const depth = tick * step / parts, y = Math.min(Math.round(frame.yOf(depth * unit)), frame.height - 1), length = tick % parts ? 4 : 8;
      pen.fillRect(width - length, y, length, 1);
      if (tick % parts === 0) pen.fillText(depth.toFixed(decimals), width - 11, Math.max(6, Math.min(y, frame.height - 6)));
    }
  },
  read: () => [],
});

export function placeText({ reason, label, predicted }) {
  return reason === "disagrees" ? `Labelled ${label}; held out, the model said ${predicted}` : `Doubtful: perhaps ${predicted}`;
}

export const checkTrack = (core) => ({
  id: "check", title: "Check", width: 36, isFixed: true,
  help: "Red: the model disagrees with a label that it had not seen. Grey: its confidence is low.",
  within: ({ hole }, top, bottom) => core.places.filter((place) => place.hole === hole.name && place.bottom_m > top && place.top_m < bottom),
  draw(pen, frame, width) {
    for (const place of this.within(frame, frame.top, frame.bottom)) {
      const disagrees = place.reason === "disagrees";
      pen.fillStyle = disagrees ? ALERT : DOUBTFUL;
      pen.fillRect(width / 2 + (disagrees ? -10 : 1), frame.yOf(place.top_m), 9, Math.max(1.5, (place.bottom_m - place.top_m) * frame.pxPerM));
    }
  },
  read(frame, x, y) { return this.within(frame, frame.depthAt(y - 1), frame.depthAt(y + 2)).slice(0, 4).map(placeText); },
});
