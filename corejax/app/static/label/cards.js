// The panel of suggested patches, or of those that look like one patch.

import { call } from "../api.js";
import { button, byId, element } from "../dom.js";

export class Cards {
  // `handlers` has label(where), chosen(), locate(card) and report(text).
  constructor(core, handlers) {
    Object.assign(this, { core, handlers, page: 0, cards: [] });
    byId("more").onclick = () => this.load();
    byId("accept").onclick = async () => {
      const patches = this.accepted().map((card) => card.patch);
      if (await handlers.label({ patches, keep: true })) this.load();
    };
  }

  labelOf(card) { return this.core.classes[this.core.labels[card.patch]]; }

  // The cards that "accept" would label. It never changes a label, whichever tab made it.
  accepted() {
    return this.cards.filter((card) => !card.rejected && !this.labelOf(card));
  }

  async load(like) {
    const page = this.page++;
    const answer = await call(`cards?page=${page}${like === undefined ? "" : `&like=${like}`}`).catch((error) => this.handlers.report(error));
    if (!answer || page !== this.page - 1) return;
    this.handlers.report(null);
    Object.assign(this, { like, cards: answer.cards });
    byId("cards-help").textContent = like === undefined
      ? "Choose a class, then click the patches that belong to it."
      : "These look like the first. Click the ones that do not belong, choose the class, and accept the rest.";
    byId("cards").replaceChildren(...this.cards.map((card) => this.build(card)));
    this.refresh();
  }

  build(card) {
    const depth = this.core.depthText(card.depth_m), link = (text, onclick) => button(text, onclick, { className: "link" });
    card.picture = element("button", { className: "picture", onclick: () => this.click(card) }, element("img", { src: `patch/${card.patch}`, alt: `Patch at ${depth}` }));
    card.verdict = element("small", { className: "verdict" });
    return element("div", { className: "card" }, card.picture, card.verdict, element("small", { title: card.hole }, card.hole),
      link(depth, () => this.handlers.locate(card)), link("similar", () => this.load(card.patch)));
  }

  async click(card) {
    if (this.like !== undefined) {
      card.rejected = !card.rejected;
    } else {
      await this.handlers.label({ patches: [card.patch] });
      if (this.cards.every((other) => this.labelOf(other))) this.load();
    }
    this.refresh();
  }

  refresh() {
    for (const card of this.cards) {
      const label = this.labelOf(card), guess = this.core.classes.find(({ name }) => name === card.predicted);
      card.picture.classList.toggle("rejected", Boolean(card.rejected));
      card.picture.style.borderColor = label?.colour ?? "";
      card.verdict.title = card.verdict.textContent = label ? `✓ ${label.name}` : guess ? `${guess.name}?` : "No label";
    }
    const count = this.accepted().length, chosen = this.handlers.chosen();
    Object.assign(byId("accept"), { hidden: this.like === undefined, disabled: !chosen || !count, textContent: `Label ${count} as ${chosen?.name ?? "…"}` });
  }
}
