// The list of places to check, and stepping through them.

import { button, counted, element } from "../dom.js";
import { placeText } from "./depth-tracks.js";

const LISTED = 40; // places at a time
const REASONS = {
  disagrees: ["Disagreements", "The model gave another class while it was kept from these labels. Either may be wrong. The largest come first."],
  doubtful: ["Doubtful", "Most patches here have a low confidence. The largest come first."],
};

export class Review {
  // `whyNone` holds, by reason, what to say in place of an empty list.
  constructor(root, viewer, whyNone = {}) {
    Object.assign(this, { root, viewer, whyNone, reason: null, at: -1 });
    this.render();
  }

  placesFor(reason) { return this.viewer.core.places.filter((place) => place.reason === reason); }

  get shownReason() { return this.reason ?? (this.placesFor("disagrees").length ? "disagrees" : "doubtful"); }

  goTo(at) {
    const places = this.placesFor(this.reason = this.shownReason);
    if (!places.length) return;
    this.at = (at + places.length) % places.length;
    this.current = places[this.at];
    this.viewer.show(this.current.hole, this.current.top_m, this.current.bottom_m);
    this.render();
    const item = this.root.querySelector("[aria-current=true]"), list = item.parentElement;
    list.scrollTop = item.offsetTop - list.clientHeight / 2;
  }

  step(by) { this.goTo(this.at < 0 && by < 0 ? -1 : this.at + by); }

  // After the places have changed: keep to the same one, or go on with the one that has taken its turn.
  update() {
    const isSame = ({ hole, top_m, bottom_m }) => hole === this.current?.hole && top_m < this.current.bottom_m && bottom_m > this.current.top_m;
    const places = this.placesFor(this.shownReason), at = places.findIndex(isSame);
    this.at = at >= 0 ? at : Math.min(this.at, places.length) - Boolean(this.current);
    this.current = places[at];
    this.render();
  }

  item(place, at) {
    const where = `${this.viewer.core.holes.size > 1 ? `${place.hole}, ` : ""}${this.viewer.core.rangeText(place.top_m, place.bottom_m)}`;
    const properties = { type: "button", ariaCurrent: String(place === this.current), onclick: () => this.goTo(at) };
    return element("button", properties, element("b", {}, where), element("span", {}, placeText(place)));
  }

  render() {
    const reason = this.shownReason, places = this.placesFor(reason), first = Math.max(0, this.at - LISTED / 2), disabled = !places.length;
    const tabs = Object.entries(REASONS).map(([other, [name]]) => button(`${name} (${this.placesFor(other).length})`, () => {
      Object.assign(this, { reason: other, at: -1, current: null });
      this.render();
    }, { ariaPressed: String(other === reason) }));
    const position = this.current ? `${this.at + 1} of ${places.length}` : counted(places.length, "place");
    const rest = places.length - first - LISTED, focused = this.root.contains(document.activeElement) && document.activeElement.textContent;
    this.root.replaceChildren(
      element("div", { className: "steps" }, ...tabs),
      element("small", {}, disabled ? this.whyNone[reason] ?? "There are none." : REASONS[reason][1]),
      element("div", { className: "steps" }, button("Previous", () => this.step(-1), { disabled }), button("Next", () => this.step(1), { disabled }), position),
      element("div", { className: "places" }, ...places.slice(first, first + LISTED).map((place, i) => this.item(place, first + i)),
        ...(rest > 0 ? [button(`${rest} more…`, () => this.goTo(first + LISTED))] : [])),
    );
    [...this.root.querySelectorAll("button")].find((other) => other.textContent === focused)?.focus({ preventScroll: true });
  }
}
