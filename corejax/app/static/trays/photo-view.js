// A photograph with its rows, its boxes that are not rock and its depth markers, all in the photograph's pixels.

const SIDEWAYS = ["left", "right"], REVERSED = ["right", "bottom"];
const LEAST_DRAG = 3; // px on the screen

export const isSideways = (row) => SIDEWAYS.includes(row.up);
export const centreOf = ({ box }) => [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2];

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function turned([x, y], [centreX, centreY], degrees) {
  const cos = Math.cos(degrees * Math.PI / 180), sin = Math.sin(degrees * Math.PI / 180);
  return [centreX + (x - centreX) * cos - (y - centreY) * sin, centreY + (x - centreX) * sin + (y - centreY) * cos];
}

const boxBetween = (a, b) => [Math.min(a[0], b[0]), Math.min(a[1], b[1]), Math.max(a[0], b[0]), Math.max(a[1], b[1])];
const rectangle = ([x, y, right, bottom], kind) => shape("rect", { x, y, width: right - x, height: bottom - y, class: kind });

// The box of a tilted row with these two opposite corners.
function tiltedBox(a, b, degrees) {
  const centre = [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2];
  return boxBetween(turned(a, centre, -degrees), turned(b, centre, -degrees));
}

export class PhotoView {
  // `handlers` has changed(), added(row), chose(), askDepth() and depth(metres), which gives a text.
  constructor(svg, handlers) {
    Object.assign(this, { svg, handlers, tool: "move", image: shape("image", { preserveAspectRatio: "none" }), marks: shape("g", {}) });
    svg.append(this.image, this.marks);
    new ResizeObserver(() => this.tray && this.draw()).observe(svg);
    svg.onpointerdown = (event) => this.press(event);
    svg.onpointermove = (event) => this.move(event);
    svg.onpointerup = svg.onpointercancel = () => this.release();
  }

  show(tray) {
    Object.assign(this, { tray, chosen: null, drag: null });
    this.svg.setAttribute("viewBox", `0 0 ${tray.size.join(" ")}`);
    for (const [name, value] of Object.entries({ href: `picture/${tray.picture}`, width: tray.size[0], height: tray.size[1] })) {
      if (this.image.getAttribute(name) !== String(value)) this.image.setAttribute(name, value);
    }
    this.draw();
  }

  pointOf({ clientX, clientY }) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(this.svg.getScreenCTM().inverse());
    return [Math.max(0, Math.min(x, this.tray.size[0])), Math.max(0, Math.min(y, this.tray.size[1]))];
  }

  press(event) {
    if (event.button !== 0 || this.isBusy) return;
    const start = this.pointOf(event), grip = event.target.grip;
    if (this.tool === "marker") return this.addMarker(start);
    const follow = { move: () => this.gripped(grip, start), row: () => this.newRow(start), "not-rock": () => this.newBox(start) };
    this.drag = { x: event.clientX, y: event.clientY, ...follow[this.tool]() };
    this.svg.setPointerCapture(event.pointerId);
    this.draw();
  }

  gripped(grip, start) {
    this.chosen = grip;
    return { follow: grip?.drag?.(start), finish: this.handlers.changed };
  }

  newRow(start) {
    const row = { ...this.tray.rows[0], id: null, markers: [], top_m: null, bottom_m: null };
    const follow = (point) => {
      if (!this.tray.rows.includes(row)) this.tray.rows.push(row);
      row.box = tiltedBox(start, point, row.tilt_deg);
    };
    return { follow, finish: () => this.handlers.added(row) };
  }

  newBox(start) {
    const boxes = this.tray.not_rock, index = boxes.length;
    return { follow: (point) => { boxes[index] = boxBetween(start, point); }, finish: this.handlers.changed };
  }

  addMarker(point) {
    const row = this.tray.rows.find((row) => {
      const [x, y] = turned(point, centreOf(row), -row.tilt_deg), [left, top, right, bottom] = row.box;
      return left <= x && x <= right && top <= y && y <= bottom;
    });
    const depth = row && this.handlers.askDepth();
    if (!Number.isFinite(depth)) return;
    row.markers.push([point[isSideways(row) ? 0 : 1], depth]);
    this.handlers.changed();
  }

  move(event) {
    const drag = this.drag;
    if (!drag?.follow) return;
    drag.hasMoved ||= Math.hypot(event.clientX - drag.x, event.clientY - drag.y) > LEAST_DRAG;
    if (!drag.hasMoved) return;
    drag.follow(this.pointOf(event));
    this.draw();
  }

  release() {
    const drag = this.drag;
    this.drag = null;
    if (drag?.hasMoved) drag.finish();
  }

  dropChosen() {
    if (!this.chosen || this.isBusy) return;
    const { list, item } = this.chosen;
    list.splice(list.indexOf(item), 1);
    this.handlers.changed();
  }

  draw() {
    this.px = 1 / this.svg.getScreenCTM().a; // of the photograph, in one of the screen's
    this.svg.classList.toggle("drawing", this.tool !== "move");
    const { rows, not_rock: boxes } = this.tray;
    this.marks.replaceChildren(
      ...rows.map((row) => this.rowShape(row)),
      ...boxes.map((box) => this.grippable(rectangle(box, "not-rock"), boxes, box, (start) => this.shifter(box, start))),
      ...rows.map((row, index) => this.rowMarks(row, index)),
    );
    this.handlers.chose();
  }

  // `drag(start)` gives the function that follows the pointer.
  grippable(made, list, item, drag) {
    made.grip = { list, item, drag };
    made.classList.toggle("chosen", this.chosen?.item === item && made.tagName !== "circle");
    return made;
  }

  shifter(box, start) {
    const before = [...box];
    return (point) => before.forEach((edge, i) => { box[i] = edge + point[i % 2] - start[i % 2]; });
  }

  tilted(row, ...children) {
    return shape("g", { transform: `rotate(${row.tilt_deg} ${centreOf(row).join(" ")})` }, ...children);
  }

  rowShape(row) {
    return this.tilted(row, this.grippable(rectangle(row.box, "core"), this.tray.rows, row, (start) => this.shifter(row.box, start)));
  }

  rowMarks(row, index) {
    const [left, top, right, bottom] = row.box, centre = centreOf(row), axis = isSideways(row) ? 0 : 1, { rows } = this.tray;
    const onAxis = (along) => (axis ? [centre[0], along] : [along, centre[1]]);
    const handle = ([cx, cy], kind, drag) => this.grippable(shape("circle", { cx, cy, r: 5 * this.px, class: kind }), rows, row, drag);
    const text = (along, side, words) => {
      const [x, y] = onAxis(along + side * (axis ? 16 : 10) * this.px);
      return shape("text", { x, y, "font-size": 13 * this.px, "text-anchor": axis ? "middle" : side > 0 ? "start" : "end" }, words);
    };
    const corners = [[left, top], [right, top], [right, bottom], [left, bottom]];
    const cornerHandles = corners.map((corner, i) => handle(corner, "corner", () => {
      const opposite = turned(corners[(i + 2) % 4], centre, row.tilt_deg);
      return (point) => { row.box = tiltedBox(opposite, point, row.tilt_deg); };
    }));
    const turn = handle(onAxis(row.box[axis] * 0.2 + row.box[axis + 2] * 0.8), "turn", () => ([x, y]) => {
      row.tilt_deg = Math.atan2(y - centre[1], x - centre[0]) * 180 / Math.PI - 90 * axis;
    });
    const markers = row.markers.flatMap((marker) => {
      const [along, depth] = marker, [x1, y1, x2, y2] = axis ? [left, along, right, along] : [along, top, along, bottom];
      const line = this.grippable(shape("line", { x1, y1, x2, y2, class: "marker" }), row.markers, marker, () => (point) => { marker[0] = point[axis]; });
      const isAtEnd = Math.min(along - row.box[axis], row.box[axis + 2] - along) < 3 * this.px;
      return isAtEnd ? [line] : [line, text(along, 1, this.handlers.depth(depth))];
    });
    const side = REVERSED.includes(row.up) ? -1 : 1, [start, end] = side > 0 ? [axis, axis + 2] : [axis + 2, axis];
    const depths = row.top_m === null ? [] : [
      text(row.box[start], side, `${index + 1}: ${this.handlers.depth(row.top_m)}`),
      text(row.box[end], -side, this.handlers.depth(row.bottom_m)),
    ];
    return this.tilted(row, ...markers, ...depths, ...cornerHandles, turn);
  }
}
