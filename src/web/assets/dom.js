// Building elements. Strings only ever become text nodes, so a child's text stays text.

/** `h("div.a.b", {title}, ...children)`. Lists are flattened, and absent children left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) element.append(child instanceof Node ? child : visible(`${child}`));
  }
  return element;
}

/** Spells out the characters that would hide text or reorder it. */
const visible = (text) =>
  text.replace(/[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, (character) =>
    `\\u{${character.codePointAt(0).toString(16)}}`);

const shown = new WeakMap();

/** Redraws only when `data` has changed, so that selections and open sections survive a poll. */
export function draw(container, data, render) {
  const key = JSON.stringify(data);
  if (shown.get(container) === key) return;
  shown.set(container, key);
  container.replaceChildren(...h("div", [render(data)]).childNodes);
}

export const hasEnded = (card) => ["done", "failed", "cancelled"].includes(card.status);
export const state = (card) => 
  card.question ? "asking" : card.stalled ? "stalled" : card.status === "done" ? card.verdict : card.status;
export const pill = (card) => h(`span.pill.${state(card)}`, state(card));
export const title = (card) => card.name ?? card.task?.split("\n")[0] ?? card.id;
export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
/** One of Offshoot's own remarks, with its `quoted` words as code. */
export const marked = (text) => text.split("`").map((piece, position) => (position % 2 ? h("code", piece) : piece));
export const empty = (text) => h("p.empty", marked(text));
export const section = (heading, ...body) => h("section", h("h3", heading), body);

export function duration(seconds) {
  if (seconds < 60) return `${Math.max(seconds, 0)}s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes}m ${seconds % 60}s`;
  return `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
export const tokens = (usage) => usage.input_tokens + usage.cached_input_tokens + usage.output_tokens;

export function cost(usage) {
  if (!usage) return "";
  return usage.usd === undefined ? `${compact(tokens(usage))} tokens` : `$${usage.usd.toFixed(2)}`;
}
