// Talk to the service. Every failure becomes an Error whose message can be shown as it is.

const token = /^#token=(.+)/.exec(location.hash)?.[1];
const UNREACHABLE = "The service cannot be reached. Check that it is still running, and try again.";
const BROKEN = "The service could not do that. Try again; its log has the cause.";
const LOCKED =
  "This index needs its token. Add #token= and the token to the end of the page’s address.";

// `json` or `body` makes it a POST. Other options go to fetch.
export async function request(path, { query = {}, json, body, ...more } = {}) {
  const headers = {};
  if (token) headers.Authorization = `Bearer ${decodeURIComponent(token)}`;
  if (json) [headers["Content-Type"], body] = ["application/json", JSON.stringify(json)];
  const options = { method: body === undefined ? "GET" : "POST", headers, body, ...more };
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, options).catch(() => {
    throw new Error(UNREACHABLE);
  });
  if (response.ok) return response;
  const reason = await response.json().catch(() => ({}));
  throw new Error(response.status === 401 ? LOCKED : (reason.error ?? BROKEN));
}

// Once `signal` is aborted this throws, so a late answer is never shown.
export async function ask(path, options = {}) {
  const answer = await (await request(path, options)).json();
  options.signal?.throwIfAborted();
  return answer;
}

// The items with these ids as they are now, in this order, without any that were removed.
export async function itemsWith(ids, signal) {
  const { items } = await ask("items", { json: { filter: { ids }, limit: 1000 }, signal });
  const byId = new Map(items.map((item) => [item.id, item]));
  return ids.map((id) => byId.get(id)).filter(Boolean);
}

let lastWrite = Promise.resolve();

// Change the index. Changes go one at a time, in the order that they were made.
export function write(path, options) {
  const done = lastWrite.then(() => ask(path, { body: "", ...options }));
  lastWrite = done.catch(() => {});
  return done;
}
