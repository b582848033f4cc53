// The server's API, and the part of the address that says what is on show.

/** The fragment's fields: `ids` and `tab`. A token there is moved out of sight and history. */
export function place() {
  const fields = new URLSearchParams(location.hash.slice(1));
  if (fields.has("token")) {
    sessionStorage.token = fields.get("token");
    fields.delete("token");
    history.replaceState(null, "", `#${fields}`);
  }
  return { ids: fields.get("ids")?.split(",") ?? [], tab: fields.get("tab") ?? "evidence" };
}

export const link = (ids, tab = place().tab) => `#ids=${ids.join(",")}&tab=${tab}`;

export async function get(path, query = {}) {
  const address = ["api/agents", ...path.map(encodeURIComponent)].join("/");
  const headers = { authorization: `Bearer ${sessionStorage.token}` };
  const response = await fetch(`${address}?${new URLSearchParams(query)}`, { headers });
  if (response.ok) return response.json();
  throw Object.assign(new Error(await response.text()), { status: response.status });
}
