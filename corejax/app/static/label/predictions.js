// The live model's classes and confidence. Only the depths in view are asked for, and from afar only some of their rows.

import { call } from "../api.js";
import { NONE, unpack } from "../viewer/core.js";

export class Predictions {
  constructor(viewer) {
    Object.assign(this, { viewer, core: viewer.core, stamp: null, areClusters: false, loaded: null });
    viewer.addEventListener("view", () => this.follow());
  }

  // From the page's state. With other classes, the numbers that we hold would stand for the wrong ones.
  update({ version, fitted, scored, classes }, areClusters) {
    const meaning = JSON.stringify([classes.map(({ name }) => name), areClusters]);
    if (meaning !== this.meaning) this.core.set({ predicted: this.core.predicted.fill(NONE) });
    Object.assign(this, { stamp: [version, fitted, scored, meaning].join(), isSettled: scored === version, meaning, areClusters });
    this.follow();
  }

  // Returns the answer's ranges of patches, and whether it had every row. The `spared` ranges stay as they are.
  async load(hole, top, bottom, spared = []) {
    const { meaning } = this, query = new URLSearchParams({ hole, top_m: top, bottom_m: bottom, clusters: Number(this.areClusters) });
    const answer = await call(`predictions?${query}`);
    for (const kind of ["predicted", "confidence"]) {
      const values = await unpack(answer[kind], Int8Array);
      const kept = spared.map(([first, count]) => this.core[kind].slice(first, first + count));
      let at = 0;
      for (const [first, count] of meaning === this.meaning ? answer.ranges : []) this.core[kind].set(values.subarray(at, at += count), first);
      spared.forEach(([first], i) => this.core[kind].set(kept[i], first));
    }
    this.core.set({ predicted: this.core.predicted, confidence: this.core.confidence });
    this.viewer.draw();
    return { ranges: answer.ranges, isWhole: answer.is_whole };
  }

  isCovered({ hole, top, bottom }) {
    const { loaded } = this;
    const isInside = loaded?.stamp === this.stamp && loaded.hole === hole && loaded.top <= top && bottom <= loaded.bottom;
    return isInside && (loaded.isWhole || loaded.bottom - loaded.top < 3 * (bottom - top));
  }

  async loadView({ hole, top, bottom }) {
    const margin = (bottom - top) / 2, wanted = { stamp: this.stamp, hole, top: top - margin, bottom: bottom + margin };
    this.loaded = { ...wanted, ...await this.load(hole.name, wanted.top, wanted.bottom) };
  }

  // The rest of the hole, for the bar at the left.
  async loadRest(hole) {
    const { stamp } = this;
    await this.load(hole.name, hole.start, hole.end, this.loaded.ranges);
    this.rest = { stamp, hole };
  }

  // One request at a time, so that fast scrolling builds no queue. The page's polling reports a failure.
  async follow() {
    const { frame } = this.viewer, needsView = !this.isCovered(frame);
    const needsRest = this.isSettled && !(this.rest?.stamp === this.stamp && this.rest.hole === frame.hole);
    if (this.isBusy || this.stamp === null || !(needsView || needsRest)) return;
    this.isBusy = true;
    const pause = await (needsView ? this.loadView(frame) : this.loadRest(frame.hole)).then(() => 80, () => 1000);
    setTimeout(() => { this.isBusy = false; this.follow(); }, pause);
  }
}
