// The picture of the core, with its overlays. From afar it is each patch's mean colour; close up, the tiles in view.

import { channels } from "./class-tracks.js";
import { NONE } from "./core.js";

const LEAST_TILED_PX = 2.5; // of a patch
const KEPT_TILES = 400, LOADS_AT_ONCE = 6, AVERAGED_ROWS = 3;
const WASH_OPACITY = 110;

export class CoreTrack {
  // `tileAddress(section, number, px)` gives a tile's picture, and `onLoad` is called when one has come.
  constructor(core, tileAddress, onLoad) {
    Object.assign(this, { core, tileAddress, onLoad, id: "core", title: "Core", width: 96, left: 0, loading: 0 });
    Object.assign(this, { tiles: new Map(), outlined: new Map(), raster: document.createElement("canvas"), showsWash: false, showsLabels: true });
  }

  wanted(frame) { return frame.hole.columns * frame.patchPx; }

  // From afar the core is drawn wider than it is, so that it can be seen.
  columnPx(frame, width) { return Math.max(frame.patchPx, width / frame.hole.columns); }

  *tilesIn(frame) {
    const rows = this.core.content.tile_rows;
    for (const section of frame.patchPx < LEAST_TILED_PX ? [] : frame.hole.sections) {
      const tall = rows * section.row_m, end = Math.min(section.rows / rows, (frame.bottom - section.top_m) / tall);
      for (let number = Math.max(0, Math.floor((frame.top - section.top_m) / tall)); number < end; number++) {
        const key = `${section.index}/${number}`, tile = this.tiles.get(key) ?? { section, number, px: 0 };
        this.tiles.delete(key);
        this.tiles.set(key, tile);
        if (this.tiles.size > KEPT_TILES) this.tiles.delete(this.tiles.keys().next().value);
        yield tile;
      }
    }
  }

  // Resolves once the tile has a picture with `px` to a patch. One that fails is asked for again by `forgetFailures`.
  load(tile, px) {
    const address = this.tileAddress(tile.section.index, tile.number, 2 ** Math.ceil(Math.log2(Math.max(4, px))));
    if (tile.px >= px || tile.address === address) return tile.loaded;
    const image = Object.assign(new Image(), { src: address });
    this.loading++;
    const keep = () => { if (tile.address === address || !tile.image) tile.image = image; };
    const loaded = image.decode().then(keep, () => { tile.hasFailed = true; }).then(() => { this.loading--; this.onLoad(); });
    Object.assign(tile, { px, address, loaded });
    return loaded;
  }

  forgetFailures() {
    for (const [key, tile] of this.tiles) if (tile.hasFailed) this.tiles.delete(key);
  }

  prepare(frame, sharpness) {
    return Promise.all([...this.tilesIn(frame)].map((tile) => this.load(tile, frame.patchPx * sharpness)));
  }

  // Draws a picture with one pixel for each column and line. `fill(pixels, at, span)` colours one slice's first line.
  drawRaster(pen, frame, x, columnPx, fill) {
    const width = frame.hole.columns, height = Math.ceil(frame.height), image = new ImageData(width, height);
    for (const slice of frame.slices) {
      const at = 4 * width * slice.y;
      fill(image.data, at, slice.span);
      for (let line = 1; line < slice.height; line++) image.data.copyWithin(at + 4 * width * line, at, at + 4 * width);
    }
    if (this.raster.width !== width || this.raster.height !== height) Object.assign(this.raster, { width, height });
    this.raster.getContext("2d").putImageData(image, 0, 0);
    pen.imageSmoothingEnabled = false;
    pen.drawImage(this.raster, x, 0, width * columnPx, height);
    pen.imageSmoothingEnabled = true;
  }

  meanColours({ rows }, pixels, at, [from, to]) {
    const { colours, columnNumbers } = this.core, step = Math.ceil((to - from) / AVERAGED_ROWS);
    for (let row = from, seen = 1; row < to; row += step, seen++) {
      for (let patch = rows[row].first; patch < rows[row].end; patch++) {
        const pixel = at + 4 * columnNumbers[patch], weight = pixels[pixel + 3] ? 1 / seen : 1;
        for (let i = 0; i < 3; i++) pixels[pixel + i] += weight * (colours[3 * patch + i] - pixels[pixel + i]);
        pixels[pixel + 3] = 255;
      }
    }
  }

  wash({ rows }, palette, pixels, at, [from, to]) {
    const { predicted, columnNumbers } = this.core, { first, end } = rows[(from + to - 1) >> 1];
    for (let patch = first; patch < end; patch++) if (palette[predicted[patch]]) pixels.set(palette[predicted[patch]], at + 4 * columnNumbers[patch]);
  }

  draw(pen, frame, width) {
    const { hole } = frame, columnPx = this.columnPx(frame, width), rows = this.core.content.tile_rows;
    this.left = Math.max(0, Math.min(this.left, hole.columns * columnPx - width));
    const tiles = [...this.tilesIn(frame)];
    if (!tiles.length || tiles.some((tile) => !tile.image)) this.drawRaster(pen, frame, -this.left, columnPx, (...slice) => this.meanColours(hole, ...slice));
    for (const tile of tiles) {
      if (this.loading < LOADS_AT_ONCE) this.load(tile, frame.patchPx * devicePixelRatio);
      const { section, number, image } = tile, height = Math.min(rows, section.rows - number * rows) * section.row_m * frame.pxPerM;
      if (image) pen.drawImage(image, -this.left, frame.yOf(section.top_m + number * rows * section.row_m), section.columns * columnPx, height + 0.5);
    }
    if (this.showsWash) {
      const palette = this.core.classes.map(({ colour }) => [...channels(colour), WASH_OPACITY]);
      this.drawRaster(pen, frame, -this.left, columnPx, (...slice) => this.wash(hole, palette, ...slice));
    }
    if (frame.patchPx >= 6) this.drawMarks(pen, frame, columnPx);
  }

  // A square on each labelled patch, and the outlines.
  drawMarks(pen, frame, columnPx) {
    const { labels, classes, columnNumbers } = this.core, side = Math.min(0.36 * frame.patchPx, 18);
    const [from, to] = frame.hole.span(frame.top - this.core.content.patch_m, frame.bottom + this.core.content.patch_m);
    for (const { first, end, top, section } of frame.hole.rows.slice(from, to)) {
      const y = frame.yOf(top), height = section.row_m * frame.pxPerM;
      for (let patch = first; patch < end; patch++) {
        const x = columnNumbers[patch] * columnPx - this.left, label = this.showsLabels && classes[labels[patch]];
        for (const [colour, size] of label ? [["#fff", side + 2], [label.colour, side]] : []) {
          pen.fillStyle = colour;
          pen.fillRect(x + (columnPx - size) / 2, y + (height - size) / 2, size, size);
        }
        if (this.outlined.has(patch)) {
          Object.assign(pen, { strokeStyle: this.outlined.get(patch), lineWidth: 3 });
          pen.strokeRect(x, y, columnPx, height);
        }
      }
    }
  }

  // The { patch, row } at a point, if there is one.
  patchAt(frame, x, y, width) {
    const [from, to] = frame.hole.span(frame.depthAt(y), frame.depthAt(y)), row = frame.hole.rows[from];
    const column = Math.floor((x + this.left) / this.columnPx(frame, width));
    for (let patch = row?.first; to > from && patch < row.end; patch++) if (this.core.columnNumbers[patch] === column) return { patch, row };
    return undefined;
  }

  read(frame, x, y, width) {
    const found = this.patchAt(frame, x, y, width);
    if (!found) return ["No picture"];
    const { classes, labels, predicted, confidence } = this.core, { patch, row } = found;
    const line = (shown, words, more = "") => (shown ? [{ colour: shown.colour, text: `${words} ${shown.name}${more}` }] : []);
    const sureness = confidence[patch] === NONE ? "" : `, confidence ${(confidence[patch] / 100).toFixed(2)}`;
    return [...line(classes[labels[patch]], "Labelled"), ...line(classes[predicted[patch]], "Predicted", sureness), `Section ${row.section.section}`];
  }
}
