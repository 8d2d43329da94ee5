// Saving changes, undoing and redoing them, and saying truly what is on disk.

import { call } from "../api.js";
import { byId, counted } from "../dom.js";

export class Changes {
  // `afterSave` brings the page up to date.
  constructor(afterSave) {
    Object.assign(this, { afterSave, queue: Promise.resolve(), waiting: 0, outcome: "" });
    this.made = []; // the numbers of this tab's changes
    this.undone = []; // { change, by }: each with the number of the change that undid it
    this.failed = []; // those that are not on disk. They stay on the screen until they are saved or given up
    this.troubles = new Map(); // any other failure, by its cause, until that is gone
    byId("retry").onclick = () => this.retry(() => true);
    byId("dismiss").onclick = () => { Object.assign(this, { failed: [], outcome: "" }); this.troubles.clear(); this.render(); };
    byId("undo").onclick = () => this.undo();
    byId("redo").onclick = () => this.redo();
    addEventListener("beforeunload", (event) => { if (this.waiting || this.failed.length) event.preventDefault(); });
  }

  render() {
    const { failed } = this, [trouble] = this.troubles.values();
    byId("status").textContent = failed.length ? "" : this.waiting ? "Saving…" : this.outcome;
    byId("failure").hidden = !failed.length && !trouble;
    byId("failure-text").textContent = failed.length ? `Not saved: ${counted(failed.length, "change")}, because ${failed.at(-1).error.message}` : trouble ?? "";
    byId("retry").hidden = !failed.length;
    byId("undo").disabled = !this.made.length;
    byId("redo").disabled = !this.undone.length;
  }

  // Shows a failure, or with no `text` says that its cause is gone.
  report(cause, text) {
    if (text) this.troubles.set(cause, text);
    else this.troubles.delete(cause);
    this.render();
  }

  retry(isWanted) {
    const again = this.failed.filter(isWanted);
    this.failed = this.failed.filter((failure) => !isWanted(failure));
    again.forEach(({ path, body, onSaved }) => this.send(path, body, onSaved));
  }

  // Changes go one at a time, in order. Resolves to the server's answer, or to nothing if it failed.
  send(path, body, onSaved) {
    this.waiting++;
    this.render();
    const saved = async (answer) => {
      if (answer.change) onSaved(answer.change);
      this.outcome = answer.change ? "Saved" : "Nothing changed";
      await this.afterSave().catch(() => {});
      return answer;
    };
    const failed = (error) => { this.failed.push({ path, body, onSaved, error }); };
    this.queue = this.queue.then(() => call(path, body)).then(saved, failed).finally(() => { this.waiting--; this.render(); });
    return this.queue;
  }

  save(path, body) {
    return this.send(path, body, (change) => { this.made.push(change); this.undone = []; });
  }

  async undo() {
    await this.queue;
    const change = this.made.pop();
    if (change) this.send("undo", { change }, (by) => this.undone.push({ change, by }));
  }

  async redo() {
    await this.queue;
    const last = this.undone.pop();
    if (last) this.send("undo", { change: last.by }, () => this.made.push(last.change));
  }
}
