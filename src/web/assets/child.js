// One child's column: its heading, and the tab that is on show.

import { get, link } from "./api.js";
import { messages } from "./company.js";
import { compact, cost, draw, duration, empty, h, hasEnded, pill, section, title, tokens } from "./dom.js";
import { evidence, lines } from "./evidence.js";
import { cutNote, diff, entry, given } from "./parts.js";

const TABS = { evidence: "Evidence", given: "Given", transcript: "Transcript", diff: "Diff", checks: "Check output" };

/** A transcript keeps this many entries on the page. */
const MAX_ENTRIES = 3000;

function heading({ child, card, now, ids, tab, rivals }) {
  const { changes, checks } = child.observed;
  const sum = (field) => changes.reduce((total, it) => total + (it[field] ?? 0), 0);
  const passed = checks.filter((it) => it.exit_code === 0 && !it.inconclusive).length;
  const figure = (label, value) => h("div", h("small", label), h("b", value || "–"));
  return [
    h("div.line", h("h1", title({ ...card, ...child })), pill(child), child.merged && h("span.pill", "merged"),
      ids.length === 1 && rivals.length > 1 && h("a.button", { href: link(rivals) }, `Compare ${rivals.length} candidates`)),
    h("p.quiet", h("code", child.id), [child.pattern, child.team && `team ${child.team}`, child.backend, child.fork]
      .filter(Boolean).map((fact) => ` · ${fact}`)),
    child.name && card?.task && h("p.task", card.task),
    h("div.figures",
      figure("Checks passed", checks.length > 0 && `${passed} of ${checks.length}`),
      figure("Lines", changes.length > 0 && lines(sum("added"), sum("removed"))),
      figure("Time", card && duration((card.ended_at ?? now) - card.created_at)),
      figure("Tokens", child.usage && compact(tokens(child.usage))),
      figure("Cost", child.usage?.usd !== undefined && cost(child.usage))),
    h("div.tabs", Object.entries(child.team ? { ...TABS, messages: "Messages" } : TABS).map(([name, label]) =>
      h("a", { href: link(ids, name), ariaCurrent: name === tab ? "page" : null }, label))),
  ];
}

export class Column {
  #heading = h("div.heading");
  #body = h("div.body");
  #position = {};
  /** The card as it was when an ended child was last drawn. */
  #settled;
  #child;
  element = h("article", this.#heading, this.#body);

  constructor(id, tab) {
    Object.assign(this, { id, tab });
  }

  async refresh({ agents, now, ids }) {
    const card = agents.find((it) => it.id === this.id);
    // Its peers may go on talking after it has ended.
    const isSettled = card && this.tab !== "messages" && JSON.stringify(card) === this.#settled;
    try {
      if (!isSettled) this.#child = await get([this.id]);
      const rivals = agents.filter((it) => it.task === card?.task && !it.pattern).map((it) => it.id).reverse().slice(-6);
      const child = this.#child;
      draw(this.#heading, { child, card, now: hasEnded(child) ? 0 : now, ids, tab: this.tab, rivals }, heading);
      if (!isSettled) await this.#fill(child);
      this.#settled = card && hasEnded(card) ? JSON.stringify(card) : undefined;
    } catch (error) {
      if (!error.status) throw error;
      draw(this.#body, error.message, empty);
    }
  }

  async #fill(child) {
    const part = (name) => get([this.id, name]);
    switch (this.tab) {
      case "given":
        return draw(this.#body, await part("inputs"), (it) => given(this.id, it));
      case "diff":
        return draw(this.#body, [await part("diff"), child.violations > 0 && (await part("violations"))],
          ([kept, leftOut]) => [diff(kept), leftOut && section("Left out of the result", diff(leftOut))]);
      case "checks":
        return draw(this.#body, await part("checks"), (it) =>
          it.text ? [h("pre.panel", it.text.trimEnd()), cutNote(it)] : empty("This child has no checks."));
      case "messages":
        return draw(this.#body, await part("messages"), (it) => [messages(it.text), cutNote(it)]);
      case "transcript":
        return this.#readOn();
      default:
        return draw(this.#body, child, evidence);
    }
  }

  async #readOn() {
    const body = this.#body;
    for (let isFirst = !body.firstChild; ; isFirst = false) {
      const { entries, next } = await get([this.id, "transcript"], this.#position);
      if (!entries.length) return;
      this.#position = next;
      const isAtEnd = body.scrollHeight - body.scrollTop - body.clientHeight < 40;
      body.append(...entries.slice(-MAX_ENTRIES).map(entry));
      if (body.childElementCount >= MAX_ENTRIES) {
        while (body.childElementCount >= MAX_ENTRIES) body.firstChild.remove();
        body.prepend(empty("`offshoot logs` shows the earlier entries."));
      }
      if (isAtEnd && !(isFirst && hasEnded(this.#child))) body.scrollTop = body.scrollHeight;
    }
  }
}
