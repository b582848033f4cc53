// A run's children side by side, and a team's messages.

import { link } from "./api.js";
import { compact, empty, h, marked, pill, section } from "./dom.js";
import { lines } from "./evidence.js";

const MAX_MESSAGES = 1000;

function row(child) {
  const facts = [child.backend, child.score !== undefined && `score ${child.score}`, child.tokens && `${compact(child.tokens)} tokens`];
  return h("div.file.member",
    h("div", h("a", { href: link([child.id]) }, child.step), " ", h("span.quiet", facts.filter(Boolean).join(" · ")),
      child.cause && h("p.quiet", marked(child.cause))),
    child.changed > 0 && lines(child.added, child.removed),
    child.chosen && h("span.pill.chosen", "chosen"),
    pill(child));
}

export function comparison(children) {
  const writers = children.filter((it) => it.changed > 0).map((it) => it.id).slice(-6);
  return h("div.panel.list.comparison",
    section("Children", children.length ? children.map(row) : empty("None yet.")),
    writers.length > 1 && h("a.button", { href: link(writers, "diff") }, "Compare their diffs"));
}

/** The log's last line is empty or cut short, and a failed write may have left half of another. */
function parse(line) {
  try {
    return [JSON.parse(line)];
  } catch {
    return [];
  }
}

export function messages(log) {
  const peer = ({ id, name }) => h("a", { href: link([id]) }, name ?? id);
  const letters = log.split("\n").flatMap(parse).slice(-MAX_MESSAGES);
  if (!letters.length) return empty("No messages.");
  return letters.map(({ from, to, text }) =>
    h("div.panel.list.letter", h("p.quiet", peer(from), " → ", to ? peer(to) : "all"), h("p.prose", text)));
}
