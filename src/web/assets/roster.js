// The tree of children, each with its span on one shared timeline.

import { link, place } from "./api.js";
import { cost, count, duration, empty, h, pill, state, title } from "./dom.js";

/** Idle time longer than this is folded, so that yesterday's work does not flatten today's. */
const IDLE_SECONDS = 10;

/** A function from a time to its place on the timeline, from 0 to 1. */
function timeline(cards, now) {
  const busy = [];
  for (const card of cards.toSorted((a, b) => a.created_at - b.created_at)) {
    const [last, end] = [busy.at(-1), (card.ended_at ?? now) + 1];
    if (last && card.created_at <= last.end + IDLE_SECONDS) last.end = Math.max(last.end, end);
    else busy.push({ start: card.created_at, end });
  }
  const elapsed = (time) =>
    busy.reduce((sum, { start, end }) => sum + Math.max(0, Math.min(time, end) - start), 0);
  return (time) => elapsed(time) / elapsed(Infinity);
}

/** Cards with their depth, each after the child that it started from. */
function tree(cards) {
  const ids = new Set(cards.map((card) => card.id));
  const parent = (card) => [card.parent, card.from].find((id) => ids.has(id));
  // Only a run's own children are listed in that order already.
  const oldestFirst = (card, children) => (card.pattern ? children : children.reverse());
  const branch = (card, depth) => [
    { card, depth },
    ...oldestFirst(card, cards.filter((it) => parent(it) === card.id)).flatMap((it) => branch(it, depth + 1)),
  ];
  return cards.filter((card) => !parent(card)).flatMap((card) => branch(card, 0));
}

function row({ card, depth }, { now, ids }, position) {
  const isShown = ids.includes(card.id);
  const toggle = () => {
    const others = place().ids.filter((id) => id !== card.id);
    location.hash = link(isShown ? others : [...others, card.id]);
  };
  const end = card.ended_at ?? now;
  const bar = h(`i.${state(card)}`);
  bar.style.left = `min(${position(card.created_at) * 100}%, 100% - 4px)`;
  bar.style.right = `${(1 - position(end + 1)) * 100}%`;
  const changes = card.merged ? "merged" : card.changed > 0 && count(card.changed, "file");
  const facts = [card.pattern, card.team && `team ${card.team}`, card.backend, card.fork, changes, cost(card.usage)].filter(Boolean).join(" · ");
  const when = `Started ${new Date(card.created_at * 1000).toLocaleString()}`;
  const item = h(`li.${isShown ? "shown" : ""}.${depth ? "branch" : ""}`,
    h("input", { type: "checkbox", id: `pick-${card.id}`, checked: isShown, onchange: toggle, title: "Show side by side" }),
    h("a", { href: link([card.id]), id: `open-${card.id}` },
      h("div.line", h("b", title(card)), pill(card)),
      h("div.line.quiet", h("span", facts), h("time", duration(end - card.created_at))),
      h("div.track", { title: when }, bar)));
  item.style.setProperty("--depth", Math.min(depth, 5));
  return item;
}

export function roster(view) {
  const words = view.filter.toLowerCase().split(/\s+/);
  const cards = view.agents.filter((card) => {
    const text = [card.id, card.name, card.task, card.backend, card.pattern, card.team, state(card)].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
  if (!cards.length) return view.agents.length > 0 && empty("No child matches.");
  const position = timeline(cards, view.now);
  return [
    h("ul", tree(cards).map((node) => row(node, view, position))),
    view.more && empty("These are the newest. `offshoot ls` lists the rest."),
  ];
}
