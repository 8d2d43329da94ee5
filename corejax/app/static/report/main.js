// The viewer in report.html: read-only, with all that it shows inside the page.

import { byId } from "../dom.js";
import { Core, unpack } from "../viewer/core.js";
import { Review } from "../viewer/review.js";
import { legend } from "../viewer/strip-log.js";
import { toolbar } from "../viewer/toolbar.js";
import { Viewer } from "../viewer/viewer.js";

const content = JSON.parse(byId("content").textContent), { results } = content, core = await Core.load(content);
const [labels, predicted, confidence] = await Promise.all([results.labels, results.predicted, results.confidence].map((text) => unpack(text, Int8Array)));
core.set({ classes: results.classes, places: results.places, labels, predicted, confidence });

const tileAddress = (section, number) => results.tiles[section][number];
const viewer = new Viewer(byId("viewer"), core, { tileAddress, intervals: results.intervals, areClusters: results.are_clusters });
const review = new Review(byId("review"), viewer, results.why_none);
viewer.makeRoom(-100); // they can be squeezed a little
byId("viewer").prepend(toolbar(viewer));
byId("key").append(legend(core));

viewer.canvas.ondblclick = ({ offsetY, shiftKey }) => viewer.zoom(shiftKey ? 1 / 4 : 4, offsetY);
byId("explorer").onkeydown = (event) => {
  const action = { ...viewer.keys, j: () => review.step(1), k: () => review.step(-1) }[event.key.toLowerCase()];
  if (!action || event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
};

// Printing the report itself shows the tracks as they are on the screen, with their ruler.
addEventListener("beforeprint", () => {
  const width = viewer.canvas.clientWidth, heads = viewer.heads.cloneNode(true), picture = Object.assign(viewer.canvas.cloneNode(), { id: "" });
  if (!width) return;
  picture.getContext("2d").drawImage(viewer.canvas, 0, 0);
  byId("printed-view").replaceChildren(`${viewer.hole.name}, ${core.rangeText(viewer.frame.top, viewer.frame.bottom)}`, heads, picture, legend(core));
  Object.assign(byId("printed-view").style, { width: `${width}px`, zoom: Math.min(1, 680 / width) });
});
