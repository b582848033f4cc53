// What a child claims, beside what Offshoot observed.

import { link } from "./api.js";
import { comparison } from "./company.js";
import { count, empty, h, hasEnded, marked, section, state } from "./dom.js";

export const lines = (added, removed) =>
  h("span.lines", h("ins", `+${added}`), " ", h("del", `−${removed}`));

function claimed({ claimed: { summary, result }, ...card }) {
  if (Array.isArray(result?.findings)) {
    const { findings, ...rest } = result;
    return [
      findings.length ? findings.map(finding) : h("p.prose", "No findings."),
      Object.keys(rest).length > 0 && h("pre", JSON.stringify(rest, null, 2)),
    ];
  }
  if (result !== undefined) return h("pre", JSON.stringify(result, null, 2));
  return summary ? h("p.prose", summary) : empty(hasEnded(card) ? "It said nothing." : "Nothing yet.");
}

const SEVERITIES = ["critical", "high", "medium", "low"];

function finding(item) {
  if (typeof item?.issue !== "string") return h("pre", JSON.stringify(item, null, 2));
  const tone = SEVERITIES.find((it) => it === item.severity) ?? "";
  return h("div.finding",
    h("div.line", h("code", `${item.location ?? ""}`), item.severity && h(`span.pill.${tone}`, `${item.severity}`)),
    h("p.prose", item.issue),
    item.reason && h("p.prose.quiet", `${item.reason}`));
}

function check({ command, directory = ".", setup, setup_failed, exit_code, seconds, output, inconclusive, failed_on_snapshot, hints = [] }) {
  const [kind, mark] = inconclusive ? ["unchecked", "?"] : exit_code ? ["refuted", "✕"] : ["verified", "✓"];
  const note = inconclusive ?? (failed_on_snapshot && "It fails without the child's changes too.");
  return h("details.check", { open: kind !== "verified" },
    h("summary", h(`span.mark.${kind}`, mark), h("code", command),
      h("span.quiet", `${directory === "." ? "" : `in ${directory}/ · `}exit ${exit_code} · ${seconds.toFixed(1)}s`)),
    setup && h("p.prose.quiet", h("code", setup), setup_failed ? " failed, so the check did not run." : " ran first."),
    note && h("p.prose.quiet", marked(note)),
    hints.map((hint) => h("p.prose.quiet", marked(`Hint: the sandbox lacked ${hint}.`))),
    h("pre", output.trimEnd() || "No output."));
}

const change = ({ path, from, change, added, removed }) =>
  h("div.file", h(`span.mark.${change}`, { title: change }, change[0].toUpperCase()),
    h("code", from ? `${from} → ${path}` : path),
    added === undefined ? h("span.quiet", "binary") : lines(added, removed));

const remark = (kind, subject, why) =>
  h("div.file", h(`span.mark.${kind}`, "!"), h("div", h("code", subject), h("p.quiet", marked(why))));

function observed(child) {
  const { checks, changes, violations, ignored, refused_hosts = [], inherited = [], unknown_locations = [] } = child.observed;
  const noChecks = hasEnded(child) ? "None ran." : "They run when the child ends.";
  const leftOut = [
    ...violations.map((it) => remark("refuted", it.path, it.why)),
    ...ignored.map((path) => remark("unchecked", path, "ignored by git; not a violation")),
  ];
  return [
    section("Checks", checks.length ? checks.map(check) : empty(noChecks)),
    section("Changes", changes.length ? changes.map(change) : empty("None.")),
    inherited.length > 0 && section("Started with, and merged too", inherited.map(change)),
    unknown_locations.length > 0 &&
      section("Findings", unknown_locations.map((it) => remark("unchecked", it, "no such place"))),
    leftOut.length > 0 && section("Left out of the result", leftOut),
    refused_hosts.length > 0 &&
      section("Refused hosts", refused_hosts.map((it) => remark("unchecked", it.host, it.remedy))),
  ];
}

export function evidence(child) {
  const { usage, context } = child;
  const why = child.detail ?? child.cause;
  return [
    why && h(`p.why.${state(child)}`, h("b", state(child)), marked(why)),
    child.question && h("p.why.asking.prose.question", child.question),
    child.children && comparison(child.children),
    h("div.pair",
      h("div.panel.claimed", h("h2", "Claimed", h("small", "the child's own account")), claimed(child)),
      h("div.panel.observed", h("h2", "Observed", h("small", "what Offshoot saw for itself")), observed(child))),
    child.cut?.map((what) => empty(`Not shown: ${what}`)),
    h("p.footnote",
      `Sandbox: ${context.sandbox}. Snapshot: `, h("code", child.snapshot.slice(0, 10)), ". ",
      context.from && ["Started from ", h("a", { href: link([context.from]) }, context.from), ". "],
      usage && `${count(usage.turns, "model request")}; tokens: ${usage.input_tokens.toLocaleString()} in, ` +
        `${usage.cached_input_tokens.toLocaleString()} cached, ${usage.output_tokens.toLocaleString()} out.`),
  ];
}
