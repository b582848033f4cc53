// Keeps the page in step with the server and with the address.

import { get, link, place } from "./api.js";
import { Column } from "./child.js";
import { compact, draw, h, hasEnded, tokens } from "./dom.js";
import { roster } from "./roster.js";

const POLL_MILLISECONDS = 1000;
const find = (selector) => document.querySelector(selector);
let columns = [];
let wake = () => {};

const notice = (heading, ...body) => h("div.welcome", h("h1", heading), body);

function totals(agents) {
  const usages = agents.map((it) => it.usage).filter(Boolean);
  const sum = (amount) => usages.reduce((total, it) => total + (amount(it) ?? 0), 0);
  const [running, used, usd] = [agents.filter((it) => !hasEnded(it)).length, sum(tokens), sum((it) => it.usd)];
  const parts = [`${running} at work`, `${agents.length - running} ended`, used && `${compact(used)} tokens`, usd && `$${usd.toFixed(2)}`];
  return parts.filter(Boolean).join(" · ");
}

async function refresh() {
  const view = await get([]);
  const { agents } = view;
  if (!place().ids.length && agents.length) history.replaceState(null, "", link([agents[0].id]));
  const { ids, tab } = place();
  draw(find("#repo"), agents[0]?.repo?.split("/").at(-1) ?? "", String);
  draw(find("#totals"), totals(agents), String);

  const focused = document.activeElement.id;
  const now = agents.every(hasEnded) ? 0 : view.now;
  draw(find("#roster"), { ...view, now, ids, tab, filter: find("#filter").value }, roster);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });

  const kept = (id) => columns.find((it) => it.id === id && it.tab === tab);
  columns = ids.map((id) => kept(id) ?? new Column(id, tab));
  await Promise.all(columns.map((column) => column.refresh({ ...view, ids })));
  draw(find("main"), { ids, tab }, () => ids.length ? columns.map((it) => it.element) : notice("No children yet",
    h("p", "Ask your agent to delegate, or start one yourself. It will appear here."),
    h("pre.panel", "offshoot review")));
}

async function poll() {
  const woken = new Promise((resolve) => (wake = resolve));
  let status = "live";
  try {
    if (!document.hidden) await refresh();
  } catch (error) {
    status = error.status === 401 ? "locked" : "offline";
    find("#link").title = error.message;
    if (status === "locked") {
      columns = [];
      draw(find("main"), status, () => notice("This page needs its token",
        h("p", "Open the whole address that ", h("code", "offshoot ui"), " printed.")));
    }
  }
  draw(find("#link"), status, (it) => h(`span.pill.${it}`, it));
  await Promise.race([woken, new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS))]);
}

addEventListener("hashchange", () => (place(), wake()));
addEventListener("visibilitychange", () => wake());
find("#filter").addEventListener("input", () => wake());
place();
(async () => {
  for (;;) await poll();
})();
