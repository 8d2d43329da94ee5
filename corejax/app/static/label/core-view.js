// The core on a canvas. Only the tiles in view are fetched and drawn, so a hole's length costs nothing.

import { call } from "../api.js";

const OVERVIEW = 26; // px: the whole hole, as a scroll bar
const SCALE = 104; // px: the right edge of the depth scale
const KEPT_TILES = 300;

export class CoreView {
  constructor(canvas, core, handlers) {
    Object.assign(this, { canvas, core, handlers, tiles: new Map(), pending: new Set(), colours: [], overlay: true, left: 0 });
    new ResizeObserver(() => this.draw()).observe(canvas);
    canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    canvas.onpointerdown = (event) => this.press(event);
    canvas.onpointermove = (event) => this.move(event);
    canvas.onpointerup = canvas.onpointercancel = () => this.release();
    canvas.oncontextmenu = (event) => {
      event.preventDefault();
      const patch = this.patchAt(event.offsetX, event.offsetY);
      if (patch !== undefined) handlers.similar(patch);
    };
    this.show(core.sections[0].hole);
  }

  show(hole, depth) {
    if (hole !== this.hole) {
      this.hole = hole;
      this.sections = this.core.sections.map((s, index) => ({ ...s, index })).filter((s) => s.hole === hole).sort((a, b) => a.top_m - b.top_m);
      this.start = this.top = this.sections[0].top_m;
      this.end = this.sections.reduce((end, s) => Math.max(end, s.bottom_m), this.start);
      this.columns = this.sections.reduce((most, s) => Math.max(most, s.columns), 1);
      this.size = Math.max(4, Math.min(56, (this.canvas.clientWidth - SCALE - 12) / this.columns)); // px of a patch
    }
    if (depth !== undefined) this.top = depth - this.canvas.clientHeight / 2 / this.pxPerM;
    this.draw();
  }

  get pxPerM() { return this.size / this.core.patch_m; }
  depthAt(y) { return this.top + y / this.pxPerM; }
  yOf(depth) { return (depth - this.top) * this.pxPerM; }

  scroll(down, across = 0) {
    this.top += down / this.pxPerM;
    this.left += across;
    this.draw();
  }

  zoom(factor, y = this.canvas.clientHeight / 2) {
    const depth = this.depthAt(y);
    this.size = Math.max(1.5, Math.min(200, this.size * factor));
    this.top = depth - y / this.pxPerM;
    this.draw();
  }

  wheel(event) {
    event.preventDefault();
    const unit = event.deltaMode ? 30 : 1;
    if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(-event.deltaY * unit / 400), event.offsetY);
    else this.scroll(event.deltaY * unit, event.deltaX * unit);
  }

  // `stamp` changes whenever labels or predictions have.
  update(stamp, colours) {
    Object.assign(this, { stamp, colours });
    this.draw();
  }

  *visible() {
    const bottom = this.depthAt(this.canvas.clientHeight);
    for (const section of this.sections) {
      const span = this.core.tile_rows * section.row_m, tall = section.row_m * this.pxPerM; // lost core stretches a row
      const last = Math.min(section.rows / this.core.tile_rows, (bottom - section.top_m) / span);
      for (let number = Math.max(0, Math.floor((this.top - section.top_m) / span)); number < last; number++) {
        yield { section, number, tile: this.tile(`${section.index}/${number}`), y: this.yOf(section.top_m), tall };
      }
    }
  }

  tile(key) {
    const tile = this.tiles.get(key) ?? { key, cells: [], px: 0 };
    this.tiles.delete(key);
    this.tiles.set(key, tile);
    if (this.tiles.size > KEPT_TILES) this.tiles.delete(this.tiles.keys().next().value);
    return tile;
  }

  // One request of each kind at a time for a tile, and a few in all, so that fast scrolling builds no queue.
  fetch(tile) {
    const px = 2 ** Math.ceil(Math.log2(Math.max(4, this.size * devicePixelRatio))), stamp = this.stamp;
    const request = (kind, promise) => {
      tile[kind] = true;
      this.requests = (this.requests ?? 0) + 1;
      promise.catch(() => {}).finally(() => { tile[kind] = false; this.requests--; this.draw(); });
    };
    if (tile.px < px && !tile.loadingImage && !(this.requests > 5)) {
      const image = Object.assign(new Image(), { src: `tile/${tile.key}/${(tile.px = px)}` });
      request("loadingImage", image.decode().then(() => { tile.image = image; }));
    }
    if (tile.stamp !== stamp && !tile.loadingCells && !(this.requests > 5)) {
      tile.stamp = stamp;
      request("loadingCells", call(`cells/${tile.key}`).then(({ cells }) => { tile.cells = cells; }));
    }
  }

  patchAt(x, y) {
    let found;
    for (const { tile, y: top, tall } of x > SCALE ? this.visible() : []) {
      const row = Math.floor((y - top) / tall), column = Math.floor((x - SCALE + this.left) / this.size);
      found = tile.cells.find((cell) => cell[1] === row && cell[2] === column)?.[0] ?? found;
    }
    return found;
  }

  press(event) {
    if (event.button !== 0) return;
    const { offsetX: x, offsetY: y } = event;
    this.canvas.setPointerCapture(event.pointerId);
    const kind = x < OVERVIEW ? "overview" : x <= SCALE || event.shiftKey ? "interval" : "brush";
    this.drag = { kind, x, y, from: this.depthAt(y), patches: new Set() };
    this.move(event);
  }

  move({ offsetX: x, offsetY: y }) {
    const drag = this.drag;
    if (!drag) return;
    if (drag.kind === "overview") this.show(this.hole, this.start + (this.end - this.start) * y / this.canvas.clientHeight);
    const steps = drag.kind === "brush" ? Math.ceil(2 * Math.hypot(x - drag.x, y - drag.y) / this.size) + 1 : 0;
    for (let i = 1; i <= steps; i++) {
      const patch = this.patchAt(drag.x + (x - drag.x) * i / steps, drag.y + (y - drag.y) * i / steps);
      if (patch !== undefined) { drag.patches.add(patch); this.pending.add(patch); }
    }
    Object.assign(drag, { x, y, to: this.depthAt(y) });
    this.draw();
  }

  async release() {
    const drag = this.drag;
    this.drag = null;
    if (drag?.kind === "interval" && drag.to !== drag.from) {
      await this.handlers.label({ interval: { hole: this.hole, top_m: Math.min(drag.from, drag.to), bottom_m: Math.max(drag.from, drag.to) } });
    } else if (drag?.patches.size) {
      await this.handlers.label({ patches: [...drag.patches] });
      drag.patches.forEach((patch) => this.pending.delete(patch));
    }
    this.draw();
  }

  draw() {
    this.frame ??= requestAnimationFrame(() => { this.frame = null; this.paint(); });
  }

  paint() {
    const { canvas, size } = this, width = canvas.clientWidth, height = canvas.clientHeight;
    const margin = 20 / this.pxPerM;
    this.top = Math.max(this.start - margin, Math.min(this.top, this.end + margin - height / this.pxPerM));
    this.left = Math.max(0, Math.min(this.left, this.columns * size + SCALE - width));
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const pen = canvas.getContext("2d"), x = SCALE - this.left;
    pen.scale(devicePixelRatio, devicePixelRatio);
    for (const { section, number, tile, y, tall } of this.visible()) {
      this.fetch(tile);
      const first = number * this.core.tile_rows, rows = Math.min(this.core.tile_rows, section.rows - first);
      if (tile.image) pen.drawImage(tile.image, x, y + first * tall, section.columns * size, rows * tall + 0.5);
      for (const cell of tile.cells) this.paintCell(pen, cell, x + cell[2] * size, y + cell[1] * tall, tall);
    }
    this.paintScale(pen, height);
    if (this.drag?.kind === "interval") {
      pen.fillStyle = "#33228844";
      pen.fillRect(OVERVIEW, this.yOf(this.drag.from), width, this.yOf(this.drag.to) - this.yOf(this.drag.from));
    }
  }

  paintCell(pen, [patch, , , label, predicted], x, y, tall) {
    const size = this.size;
    if (this.overlay && predicted >= 0 && this.colours[predicted]) {
      pen.fillStyle = `${this.colours[predicted]}66`;
      pen.fillRect(x, y, size, tall);
    }
    if (label >= 0 && this.colours[label]) {
      const inset = size > 12 ? Math.min(size, tall) * 0.3 : 0;
      pen.fillStyle = "#fff";
      if (inset) pen.fillRect(x + inset - 1.5, y + inset - 1.5, size - 2 * inset + 3, tall - 2 * inset + 3);
      pen.fillStyle = this.colours[label];
      pen.fillRect(x + inset, y + inset, size - 2 * inset, tall - 2 * inset);
    }
    if (this.pending.has(patch) || patch === this.marked) {
      Object.assign(pen, { strokeStyle: patch === this.marked ? "#ee7733" : "#fff", lineWidth: 3 });
      pen.strokeRect(x, y, size, tall);
    }
  }

  paintScale(pen, height) {
    pen.fillStyle = "#fff";
    pen.fillRect(0, 0, SCALE, height);
    const along = (depth) => (depth - this.start) / (this.end - this.start) * height;
    pen.fillStyle = "#d5d5dc";
    for (const s of this.sections) pen.fillRect(8, along(s.top_m), OVERVIEW - 14, along(s.bottom_m) - along(s.top_m) + 0.5);
    pen.fillStyle = "#332288";
    pen.fillRect(5, along(this.top), OVERVIEW - 8, Math.max(4, along(this.depthAt(height)) - along(this.top)));
    const { unit, unit_m } = this.core, least = 50 / this.pxPerM / unit_m, power = 10 ** Math.floor(Math.log10(least));
    const step = power * [1, 2, 5, 10].find((n) => n * power >= least);
    Object.assign(pen, { fillStyle: "#1c1c24", font: "12px system-ui, sans-serif", textAlign: "right", textBaseline: "middle" });
    for (let tick = Math.ceil(this.top / unit_m / step); tick * step * unit_m < this.depthAt(height); tick++) {
      const y = this.yOf(tick * step * unit_m);
      pen.fillRect(SCALE - 7, y, 7, 1);
      pen.fillText(`${(tick * step).toFixed(step < 0.01 ? 3 : 2)} ${unit}`, SCALE - 10, y);
    }
  }
}
