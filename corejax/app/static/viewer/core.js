// The core and what is known of each patch. Running totals by row make any range of depth cost the same to sum up.

export const NONE = -1; // no class, or no confidence

// An array that the server packed with gzip and base 64.
export async function unpack(text, Type) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Type(await new Response(stream).arrayBuffer());
}

// The first place in a rising array that holds `value` or more.
export function firstFrom(values, value) {
  let low = 0, high = values.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (values[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

class Hole {
  constructor(core, name, sections) {
    Object.assign(this, { core, name, sections, totals: {} });
    this.start = sections.reduce((least, section) => Math.min(least, section.top_m), Infinity);
    this.end = sections.reduce((most, section) => Math.max(most, section.bottom_m), -Infinity);
    this.columns = sections.reduce((most, section) => Math.max(most, section.columns), 1);
    this.rows = sections.flatMap((section) => this.rowsOf(section)).sort((a, b) => a.centre - b.centre);
    this.centres = Float64Array.from(this.rows, (row) => row.centre);
  }

  // A row holds the patches from `first` up to `end`. A section's last one stands for the sliver below it too.
  rowsOf(section) {
    const rows = [], numbers = this.core.rowNumbers;
    for (let patch = section.first; patch < section.first + section.patches; patch++) {
      if (patch === section.first || numbers[patch] !== numbers[patch - 1]) {
        const top = section.top_m + numbers[patch] * section.row_m;
        const bottom = numbers[patch] === section.rows - 1 ? section.bottom_m : top + section.row_m;
        rows.push({ section, top, bottom, centre: top + section.row_m / 2, first: patch });
      }
      rows.at(-1).end = patch + 1;
    }
    return rows;
  }

  // The rows, as [from, to), whose centres lie in a range of depth; or else the one that holds its middle.
  span(top, bottom) {
    const from = firstFrom(this.centres, top), to = firstFrom(this.centres, bottom), middle = (top + bottom) / 2;
    if (to > from) return [from, to];
    const holder = [from - 1, from].find((row) => this.rows[row]?.top <= middle && middle < this.rows[row].bottom);
    return holder === undefined ? [from, from] : [holder, holder + 1];
  }

  // Sums over the patches of some rows. `add(sums, at, patch)` adds one patch to the `width` sums that start `at`.
  sums(name, width, add, [from, to]) {
    if (!this.totals[name]) {
      const totals = this.totals[name] = new Uint32Array((this.rows.length + 1) * width);
      this.rows.forEach(({ first, end }, row) => {
        totals.copyWithin((row + 1) * width, row * width, (row + 1) * width);
        for (let patch = first; patch < end; patch++) add(totals, (row + 1) * width, patch);
      });
    }
    const totals = this.totals[name], sums = [];
    for (let i = 0; i < width; i++) sums.push(totals[to * width + i] - totals[from * width + i]);
    return sums;
  }

  // How many patches of some rows have each class, as "labels" or "predicted".
  counts(kind, span) {
    const classes = this.core[kind], width = this.core.classes.length;
    return this.sums(kind, width, (sums, at, patch) => { if (classes[patch] >= 0 && classes[patch] < width) sums[at + classes[patch]]++; }, span);
  }

  // Their mean confidence, from 0 to 100, or NaN.
  confidence(span) {
    const values = this.core.confidence;
    const [sum, count] = this.sums("confidence", 2, (sums, at, patch) => { if (values[patch] >= 0) { sums[at] += values[patch]; sums[at + 1]++; } }, span);
    return sum / count;
  }
}

export class Core {
  // From the content that the server made. Its classes, labels, predictions and places to review come by `set`.
  static async load(content) {
    const [rowNumbers, columnNumbers, colours] = await Promise.all([
      unpack(content.rows, Uint32Array), unpack(content.columns, Uint16Array), unpack(content.colours, Uint8Array),
    ]);
    return new Core(content, { rowNumbers, columnNumbers, colours });
  }

  constructor(content, arrays) {
    const blank = () => new Int8Array(arrays.rowNumbers.length).fill(NONE);
    Object.assign(this, arrays, { content, classes: [], places: [], labels: blank(), predicted: blank(), confidence: blank() });
    const names = new Set(content.sections.map((section) => section.hole));
    const sectionsOf = (name) => content.sections.filter((section) => section.hole === name);
    this.holes = new Map([...names].map((name) => [name, new Hole(this, name, sectionsOf(name))]));
  }

  // The totals of what has changed are summed again when they are next needed.
  set(values) {
    const stale = (values.classes ?? this.classes).length === this.classes.length ? Object.keys(values) : ["labels", "predicted", "confidence"];
    Object.assign(this, values);
    for (const hole of this.holes.values()) for (const name of stale) delete hole.totals[name];
  }

  // In the run's unit.
  depthText(depth, decimals = 2) {
    return `${(depth / this.content.unit_m).toFixed(decimals)} ${this.content.unit}`;
  }

  rangeText(top, bottom) {
    return `${(top / this.content.unit_m).toFixed(2)} to ${this.depthText(bottom)}`;
  }
}
