// The live model's classes and confidence. Only the depths in view are asked for, and from afar only some of their rows.

import { call } from "../api.js";
import { NONE, unpack } from "../viewer/core.js";

export class Predictions {
  constructor(viewer) {
    Object.assign(this, { viewer, core: viewer.core, stamp: null, areClusters: false, loaded: null });
    viewer.addEventListener("view", () => this.follow());
  }

  // `stamp` changes whenever the model does. `meaning` changes whenever the classes' numbers stand for other classes.
  update(stamp, meaning, areClusters) {
    if (meaning !== this.meaning) this.core.set({ predicted: this.core.predicted.fill(NONE) });
    Object.assign(this, { stamp: `${stamp} ${meaning}`, meaning, areClusters });
    this.follow();
  }

  // Returns whether the answer had every row.
  async load(hole, top, bottom) {
    const { meaning } = this, query = new URLSearchParams({ hole, top_m: top, bottom_m: bottom, clusters: Number(this.areClusters) });
    const answer = await call(`predictions?${query}`);
    for (const kind of ["predicted", "confidence"]) {
      const values = await unpack(answer[kind], Int8Array);
      let at = 0;
      for (const [first, count] of meaning === this.meaning ? answer.ranges : []) this.core[kind].set(values.subarray(at, at += count), first);
    }
    this.core.set({});
    this.viewer.draw();
    return answer.is_whole;
  }

  isCovered({ hole, top, bottom }) {
    const { loaded } = this;
    const isInside = loaded?.stamp === this.stamp && loaded.hole === hole && loaded.top <= top && bottom <= loaded.bottom;
    return isInside && (loaded.isWhole || loaded.bottom - loaded.top < 3 * (bottom - top));
  }

  // One request at a time, so that fast scrolling builds no queue.
  async follow() {
    if (this.isBusy || this.stamp === null || this.isCovered(this.viewer.frame)) return;
    const { hole, top, bottom } = this.viewer.frame, margin = (bottom - top) / 2, wanted = { stamp: this.stamp, hole, top: top - margin, bottom: bottom + margin };
    this.isBusy = true;
    const isWhole = await this.load(hole.name, wanted.top, wanted.bottom).catch(() => null); // the page's polling reports a failure
    this.loaded = isWhole === null ? null : { ...wanted, isWhole };
    setTimeout(() => { this.isBusy = false; this.follow(); }, this.loaded ? 80 : 1000);
  }
}
