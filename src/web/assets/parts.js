// The long parts of the evidence: what a child was given, its transcript and its diff.

import { get } from "./api.js";
import { compact, count, empty, h, section } from "./dom.js";
import { lines } from "./evidence.js";

const MAX_FILES = 500;
const MAX_TEXT = 200_000;
/** A longer file starts folded, and is laid out only when it is opened. */
const OPEN_LINES = 400;

const size = (bytes) => (bytes < 1000 ? `${bytes} B` : `${compact(bytes).replace(/\D$/, " $&")}B`);
const text = (body) => h("pre", body.length > MAX_TEXT ? `${body.slice(0, MAX_TEXT)}\n[…cut]` : body.trimEnd());
export const cutNote = (part) => part.cut && empty("Cut at 2 MB. The command line shows all of it.");

/** A section whose body is made when it is first opened. */
function folded(summary, open, body) {
  const details = h("details.panel", { open }, h("summary", summary));
  const fill = async () => {
    details.ontoggle = null;
    details.append(await Promise.resolve().then(body).catch((error) => empty(error.message)));
  };
  if (open) fill();
  else details.ontoggle = fill;
  return details;
}

export function given(id, part) {
  // The last line is empty, or cut short.
  const [scope, ...items] = part.text.split("\n").slice(0, -1).map((line) => JSON.parse(line));
  const files = items.filter((item) => item.kind === "file");
  const chips = (values, none) => (values?.length ? values.map((it) => h("code.chip", it)) : h("span.quiet", none));
  const conversation = { fresh: "None", partial: "A slice of its parent's", full: "All of its parent's" };
  const input = ({ kind, name, bytes, note }) =>
    folded([h("code", name), h("span.quiet", [note, size(bytes)].filter(Boolean).join(" · "))],
      ["task", "note"].includes(kind) && bytes < 4000,
      async () => text((await get([id, "inputs"], { path: name })).text));
  return [
    h("dl.panel",
      h("dt", "Conversation"), h("dd", `${conversation[scope.fork]} (${scope.fork})`),
      scope.role && [h("dt", "Role"), h("dd", scope.role)],
      h("dt", "Directory"), h("dd", h("code", scope.directory)),
      h("dt", "Can read"), h("dd", chips(scope.files, "No files")),
      h("dt", "Can change"), h("dd", chips(scope.write, "Nothing")),
      h("dt", "Network"), h("dd", chips(scope.network, "Only its model")),
      h("dt", "Variables"), h("dd", chips(scope.env, "None")),
      h("dt", "MCP servers"), h("dd", chips(scope.mcp, "None")),
      h("dt", "Inherits"), h("dd", chips(scope.inherit, "No history, memory or skills")),
      h("dt", "Tools"), h("dd", chips([...scope.lent.tools, ...scope.lent.settings], "Only the system's")),
      h("dt", "Sandbox"), h("dd", scope.sandbox)),
    section("Inputs", items.filter((item) => item.kind !== "file").map(input),
      folded([h("span", count(files.length, "file")), h("span.quiet", size(files.reduce((sum, it) => sum + it.bytes, 0)))],
        false, () => h("div.list",
          files.slice(0, MAX_FILES).map((it) => h("div.file", h("code", it.name), h("span.quiet", size(it.bytes)))),
          files.length > MAX_FILES && empty(`And ${files.length - MAX_FILES} more.`)))),
    cutNote(part),
  ];
}

export function entry({ type, text: body = "", tool, input, is_error }) {
  if (type === "prompt") return folded([h("span", "Prompt"), h("span.quiet", count(body.length, "character"))], false, () => text(body));
  if (type === "tool_result") return h(`div.result.${is_error ? "error" : ""}`, text(body || "No output."));
  if (type !== "tool_call") return h(type === "text" ? "p.prose.said" : "p.prose.notice", body.slice(0, MAX_TEXT).trimEnd());
  const subject = input?.command ?? input?.file_path ?? JSON.stringify(input);
  return h("div.call", h("span.pill", tool), h("code", `${subject}`.slice(0, 4000)));
}

function hunks(rows) {
  let [before, after] = [0, 0];
  return h("table", rows.map((row) => {
    const start = row.match(/^@@ -(\d+)\S* \+(\d+)/);
    if (start) [before, after] = [+start[1], +start[2]];
    const kind = { "+": "added", "-": "removed", " ": "same" }[row[0]] ?? "between";
    const [old, now] = [["same", "removed"].includes(kind) && before++, ["same", "added"].includes(kind) && after++];
    return h(`tr.${kind}`, h("th", old), h("th", now), h("td", row));
  }));
}

export function diff(part) {
  const files = part.text.split(/^(?=diff --git )/m).filter((it) => it.startsWith("diff --git "));
  if (!files.length) return empty("No changes.");
  return [files.map((file, position) => {
    const rows = file.replace(/\n$/, "").split("\n");
    const first = rows.findIndex((row) => row.startsWith("@@"));
    const body = rows.slice(Math.max(first, 1));
    const starting = (sign) => body.filter((row) => row[0] === sign).length;
    const name = rows[0].replace(/^diff --git "?a\/.* "?b\/(.*?)"?$/, "$1");
    const open = body.length <= OPEN_LINES && position < 30;
    return folded([h("code", name), lines(starting("+"), starting("-"))], open, () => hunks(body));
  }), cutNote(part)];
}
