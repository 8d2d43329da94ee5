// Labelling with the pointer: a brush on the core, and intervals on the ruler or the track of labels.

function brush(viewer, start, label) {
  const { outlined } = viewer.coreTrack, patches = new Set();
  let last = start;
  return {
    move(next) {
      const steps = Math.ceil(2 * Math.hypot(next.x - last.x, next.y - last.y) / Math.max(viewer.frame.patchPx, 1)) + 1;
      for (let step = 1; step <= steps; step++) {
        const { patch } = viewer.where(last.x + (next.x - last.x) * step / steps, last.y + (next.y - last.y) * step / steps);
        if (patch !== undefined) { patches.add(patch); outlined.set(patch, "#fff"); }
      }
      last = next;
      viewer.draw();
    },
    async end() {
      if (patches.size) await label({ patches: [...patches] });
      patches.forEach((patch) => outlined.delete(patch));
      viewer.draw();
    },
  };
}

function interval(viewer, start, label) {
  const hole = viewer.hole.name;
  return {
    move({ depth }) {
      viewer.highlight = { top: Math.min(start.depth, depth), bottom: Math.max(start.depth, depth) };
      viewer.draw();
    },
    async end() {
      const drawn = viewer.highlight;
      if (drawn?.top < drawn?.bottom) await label({ interval: { hole, top_m: drawn.top, bottom_m: drawn.bottom } });
      if (viewer.highlight === drawn) viewer.highlight = null;
      viewer.draw();
    },
  };
}

const LEAST_BRUSHED_PX = 4; // from further off, a click could not be seen or aimed

// For the viewer's `startDrag`.
export function startPainting(viewer, where, event, label) {
  const track = where.column?.track.id;
  if (event.shiftKey || track === "ruler" || track === "labels") return interval(viewer, where, label);
  return track === "core" && viewer.frame.patchPx >= LEAST_BRUSHED_PX ? brush(viewer, where, label) : null;
}
