// The key, and every request that is made with it.

// For this tab only. No other origin can read it, and the browser never sends it by itself.
const STORED_KEY = "stockade.key";
// Whatever could hide or reorder text. It is what the command line spells out too.
const UNSEEN =
  /[\0-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u180e\ufeff\u200b-\u200f\u2028-\u202e\u2060-\u206f\ufff9-\ufffb\u{e0000}-\u{e007f}]/gu;

export const session = { key: null, me: null, onend: () => {} };

export function storedKey() {
  return withStorage((storage) => storage.getItem(STORED_KEY));
}

export async function signIn(key) {
  if (!/^[ -~]+$/.test(key)) throw new Error("That is not an API key.");
  session.me = await api("GET", "/me", { key });
  session.key = key;
  withStorage((storage) => storage.setItem(STORED_KEY, key));
}

export function signOut(reason) {
  session.key = session.me = null;
  withStorage((storage) => storage.removeItem(STORED_KEY));
  session.onend(reason);
}

export function visible(text) {
  return text.replace(UNSEEN, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);
}

/** Every string in the reply is made visible, unless it must be sent back `raw`. */
export async function api(method, path, { raw, ...options } = {}) {
  const text = await (await send(method, path, options)).text();
  return raw ? JSON.parse(text) : parse(text);
}

export function get(path, query, signal) {
  return api("GET", path, { query, signal });
}

/** A template tag that encodes each value as one segment of a path. */
export function path(parts, ...values) {
  return String.raw({ raw: parts }, ...values.map(encodeURIComponent));
}

/** Yields the `{id, data}` of server-sent events, in batches. `EventSource` cannot send a key. */
export async function* follow(path, query, signal) {
  const reply = await send("GET", path, { query, signal });
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const frames = (rest + piece.value).split("\n\n");
    rest = frames.pop();
    const field = (frame, name) => frame.match(`(?:^|\n)${name}: ?([^\n]*)`)?.[1];
    const events = frames.map((frame) => ({ id: field(frame, "id"), data: field(frame, "data") }));
    yield events.filter(({ data }) => data).map(({ id, data }) => ({ id, data: parse(data) }));
  }
}

async function send(method, path, { query = {}, body, signal, key = session.key }) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const reply = await fetch(search.size ? `${path}?${search}` : path, {
    method,
    signal,
    body: body && JSON.stringify(body),
    headers: { "X-API-Key": key },
    cache: "no-store",
    redirect: "error",
  }).catch((error) => {
    throw signal?.aborted ? error : new Error("The server does not answer. Is it still running?");
  });
  if (reply.ok) return reply;
  if (reply.status === 401 && key === session.key) signOut("Your key no longer works.");
  const problem = await reply.json().catch(() => ({}));
  const message = visible(problem.message ?? `The server answered with status ${reply.status}.`);
  throw Object.assign(new Error(message), { status: reply.status, code: problem.code });
}

function parse(json) {
  return JSON.parse(json, (_, value) => (typeof value === "string" ? visible(value) : value));
}

function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    // With storage turned off, the key lasts until the page is reloaded.
    return null;
  }
}
