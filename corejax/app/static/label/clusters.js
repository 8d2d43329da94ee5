// The panel of clusters. Naming one labels some of its patches, and one name for two merges them.

import { call } from "../api.js";
import { byId, element, swatch } from "../dom.js";

export class Clusters {
  constructor(changes, locate) {
    Object.assign(this, { changes, locate, rows: null });
  }

  build({ name, share, examples }, cluster) {
    const field = element("input", { ariaLabel: `Class of ${name}`, placeholder: "Name it, and press Enter", maxLength: 80, autocomplete: "off" });
    field.setAttribute("list", "class-names");
    const onsubmit = (event) => {
      event.preventDefault();
      if (field.value.trim()) this.changes.save("cluster", { cluster, name: field.value });
      else field.value = this.rows[cluster].label ?? ""; // its labels stay until they are undone
      this.rows[cluster + 1]?.field.focus();
    };
    const pictures = examples.map((card) => element("img", { src: `patch/${card.patch}`, alt: "", title: "Show it in the core", onclick: () => this.locate(card) }));
    const mark = swatch(""), title = element("div", {}, mark, element("b", {}, name), ` ${Math.round(100 * share) || "<1"} % of the core`);
    return { field, mark, node: element("div", { className: "cluster" }, title, element("div", { className: "examples" }, ...pictures), element("form", { onsubmit }, field)) };
  }

  // Each one's present class, or its own name and colour.
  async refresh() {
    const { clusters } = await call("clusters");
    if (!this.rows) {
      this.rows = clusters.map((cluster, index) => this.build(cluster, index));
      byId("cluster-list").replaceChildren(...this.rows.map(({ node }) => node));
    }
    clusters.forEach(({ label, colour }, index) => {
      const row = this.rows[index];
      row.mark.style.background = colour;
      if (row.label !== label) row.field.value = (row.label = label) ?? "";
    });
  }
}
