// The list of classes: choosing, adding, renaming, merging and deleting.

import { button, byId, counted, element, swatch } from "../dom.js";
import { recall, remember } from "../viewer/address.js";

const ERASER = ""; // in place of a class's name

export class Classes {
  constructor(changes, onChoice) {
    Object.assign(this, { changes, onChoice, list: [], choice: recall("class") });
    byId("erase").onclick = () => this.choose(ERASER);
    byId("new-class").onsubmit = async (event) => {
      event.preventDefault();
      const name = byId("class-name").value.trim();
      byId("class-name").value = ""; // the field keeps the focus, so that the next name is not taken for shortcuts
      const answer = name && await changes.save("class", { name });
      if (answer) this.choose(answer.name);
    };
  }

  get isErasing() { return this.choice === ERASER; }

  // The first class stands in until one is chosen. Nothing stands in for one that has gone.
  get chosen() { return this.choice === null ? this.list[0] : this.list.find(({ name }) => name === this.choice); }

  choose(name) {
    remember({ class: this.choice = name });
    this.render();
    byId("classes").querySelector("[aria-pressed=true]")?.scrollIntoView({ block: "nearest" });
  }

  // A chosen class that was renamed is known by its colour.
  update(list) {
    const before = this.chosen, isNew = ({ name }) => !this.list.some((other) => other.name === name);
    const renamed = before && list.find((other) => isNew(other) && other.colour === before.colour);
    this.list = list;
    if (renamed && !this.chosen) this.choose(renamed.name);
    else this.render();
  }

  async rename(old) {
    const wasChosen = this.chosen?.name === old, name = prompt(`Rename ${old}. Another class's name merges the two.`, old)?.trim();
    const answer = name && await this.changes.save("class", { name, old });
    if (answer && wasChosen) this.choose(answer.name);
  }

  delete({ name, count, source_count }) {
    const behind = source_count ? `, and leave out the trained run's ${source_count}` : "";
    const isAgreed = !(count || source_count) || confirm(`Delete ${name} and its ${counted(count, "label")}${behind}? Undo brings them back.`);
    if (isAgreed) this.changes.save("delete", { name });
  }

  row(shown, index) {
    const { name, colour, count, source_count, f1 } = shown, key = index < 20 ? `${index < 10 ? "" : "⇧"}${(index + 1) % 10}` : "";
    const figures = element("small", { title: "Labels, and F1 on held-out blocks: 1 is always right" }, counted(count, "label"),
      source_count ? ` + ${source_count} behind` : "", f1 === null ? "" : ` · F1 ${f1.toFixed(2)}`);
    const choose = element("button", { className: "choose", ariaPressed: String(shown === this.chosen), onclick: () => this.choose(name) },
      element("kbd", {}, key), swatch(colour), element("span", {}, element("span", { className: "name" }, name), " ", figures));
    const tools = [button("✎", () => this.rename(name), { title: "Rename or merge" }), button("×", () => this.delete(shown), { title: "Delete" })];
    return element("div", { className: "class" }, choose, ...tools);
  }

  render() {
    const shown = JSON.stringify([this.list, this.choice]);
    if (shown === this.shown) return;
    this.shown = shown;
    byId("classes").replaceChildren(...this.list.map((other, index) => this.row(other, index)));
    byId("class-names").replaceChildren(...this.list.map(({ name }) => new Option(name)));
    byId("erase").ariaPressed = String(this.isErasing);
    this.onChoice();
  }
}
