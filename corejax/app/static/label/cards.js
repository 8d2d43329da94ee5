// The panel of suggested patches, or of those that look like one patch.

import { byId, call, element } from "../api.js";

export class Cards {
  constructor(handlers) {
    Object.assign(this, { handlers, page: 0, cards: [] });
    byId("more").onclick = () => this.load();
    byId("accept").onclick = async () => {
      const patches = this.accepted().map((card) => card.patch);
      if (await handlers.label({ patches, keep: true })) this.load();
    };
  }

  // The cards that "accept" would label. It never changes a label, whichever tab made it.
  accepted() {
    return this.cards.filter((card) => !card.rejected && !(card.label >= 0));
  }

  async load(like) {
    const page = this.page++;
    const answer = await call(`cards?page=${page}${like === undefined ? "" : `&like=${like}`}`).catch(this.handlers.fail);
    if (!answer || page !== this.page - 1) return;
    Object.assign(this, { like, cards: answer.cards });
    byId("cards-title").textContent = like === undefined ? "Label these next" : "More like the first";
    byId("cards-help").textContent = like === undefined
      ? "Choose a class, then click the patches that belong to it."
      : "Click the ones that do not belong, choose the class, and accept the rest.";
    byId("cards").replaceChildren(...this.cards.map((card) => this.build(card)));
    this.refresh();
  }

  build(card) {
    const depth = this.handlers.depth(card.depth_m);
    const picture = element("button", { className: "picture", onclick: () => this.click(card) }, element("img", { src: `patch/${card.patch}`, alt: `Patch at ${depth}` }));
    const link = (text, onclick) => element("button", { className: "link", onclick }, text);
    card.node = element("div", { className: "card" }, picture, element("small"),
      link(depth, () => this.handlers.locate(card)), link("similar", () => this.load(card.patch)));
    return card.node;
  }

  async click(card) {
    if (this.like !== undefined) {
      card.rejected = !card.rejected;
    } else {
      const chosen = this.handlers.chosen();
      if (await this.handlers.label({ patches: [card.patch] })) card.label = chosen;
      if (this.cards.every((other) => other.label >= 0)) this.load();
    }
    this.refresh();
  }

  forget(patches) {
    for (const card of this.cards) if (patches.includes(card.patch)) card.label = undefined;
    this.refresh();
  }

  refresh() {
    const classes = this.handlers.classes(), chosen = classes[this.handlers.chosen()];
    for (const { node, label, predicted, rejected } of this.cards) {
      node.classList.toggle("rejected", Boolean(rejected));
      node.firstChild.style.borderColor = classes[label]?.colour ?? "";
      node.children[1].textContent = classes[label] ? `✓ ${classes[label].name}` : classes[predicted] ? `${classes[predicted].name}?` : "";
    }
    const count = this.accepted().length;
    Object.assign(byId("accept"), { hidden: this.like === undefined, disabled: !chosen || !count, textContent: `Label ${count} as ${chosen?.name ?? "…"}` });
  }
}
