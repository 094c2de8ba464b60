// The audit log, newest first, as it is written.

import { fill, h } from "/web/dom.js";
import { clock, empty, failure, icon, layerBadge, loading, verdictBadge } from "/web/ui.js";
import { follow, get, path } from "./api.js";
import { POLL_MS, action, commandLine, dataType, destination, facts, mono, number, pageHead, sentence, words } from "./parts.js";
import { Scope } from "./scope.js";

const PAGE_EVENTS = 100;
const MAX_ROWS = 1000;
const KINDS = "sandbox command dns connect http secret redaction injection mcp guardian pause debrief process file audit";
const VERDICTS = "allow deny redact flag";
// A refusal by any other rule is a failure or a limit, and gets neither label.
const WALL_RULES = new RegExp(
  "^(deny:|scope[.-]|wall|invalid-)|-(not-allowed|address|mismatch)$|^(own-api|host-port|only|withdrawn|tcp-only|not-http|" +
    "connect-method|outside-hours|ambiguous-path|tool-denied|tools-hidden|secret-cleartext|secret-trace|token-held)$",
);
const GUARDRAIL_RULES = new RegExp(
  "^(injection|code_security|invisible_text|toxicity):|" +
    "^(known-secret|pattern|signed-request|other-credential|secret-scrubbed|provider-tool|guardian-(rule|model)|description-changed)$",
);

export function timelinePage({ signal }) {
  return [pageHead("Timeline", "What each sandbox tried, and what was decided."), timeline(signal)];
}

export function timeline(signal, sandbox, { hasFilters = true } = {}) {
  const scope = new Scope(sandbox);
  const rows = h("ol.events", { class: sandbox && "of-one", "aria-label": "Events, newest first" });
  const [note, foot] = [h("div"), h(".card-foot")];
  const status = h("span.row.hint", { role: "status" });
  const toggle = h("button.button.small", { type: "button" });
  let [isHeld, stream, turn, token] = [false, null, 0, null];
  let query;

  const say = (state, text) => fill(status, h("span.dot", { class: state }), text);
  const row = (event) => eventRow(event, !sandbox);
  const page = (next_token) => get("/audit", { ...query, newest_first: true, limit: PAGE_EVENTS, next_token }, signal);

  async function restart() {
    const own = ++turn;
    stream?.abort();
    token = null;
    query = { ...scope.query(), kind: scope.get("kind"), verdict: scope.get("verdict"), contains: scope.get("contains") };
    [rows, foot, status].forEach((node) => fill(node));
    fill(note, loading());
    try {
      const first = await page();
      if (own !== turn) return;
      addOlder(first);
      token = first.stream_token;
      listen();
    } catch (error) {
      if (own === turn) fill(note, failure(error, restart));
    }
  }

  function addOlder({ events, next_token }) {
    const own = turn;
    rows.append(...events.map(row));
    const isFiltered = ["kind", "verdict", "contains", "since"].some((name) => query[name]);
    const nothing = next_token ? "Nothing matches among the latest events" : isFiltered ? "No event matches" : "No events yet";
    fill(note, !rows.firstChild && empty(nothing, "New ones appear here as they happen."));
    const work = () => page(next_token).then((older) => own === turn && addOlder(older));
    const hadFocus = foot.contains(document.activeElement);
    fill(foot, next_token && action({ label: "Show older", style: "small", work }));
    if (hadFocus) foot.firstChild?.focus({ preventScroll: true });
  }

  function addNewer(batch) {
    token = batch.at(-1).id;
    // The first page may already hold what was stored while it was being read.
    const shown = new Set([...rows.children].map((it) => it.dataset.event));
    const fresh = batch.slice(-MAX_ROWS).map(({ data }) => data).filter((event) => !shown.has(identity(event)));
    rows.prepend(...fresh.reverse().map(row));
    fill(note);
    if (rows.childElementCount <= MAX_ROWS) return;
    while (rows.childElementCount > MAX_ROWS) rows.lastChild.remove();
    fill(foot, h("span.hint", `The latest ${number(MAX_ROWS)} are shown. Narrow the filters to see further back.`));
  }

  // A tab out of view holds no stream, since a browser opens only a few connections to a host.
  async function listen() {
    stream?.abort();
    fill(toggle, icon(isHeld ? "play" : "pause"), isHeld ? "Follow" : "Hold");
    if (isHeld) return say("paused", "Held");
    if (document.hidden || token === null) return;
    stream = new AbortController();
    const ending = AbortSignal.any([signal, stream.signal]);
    while (!ending.aborted) {
      let problem = "The connection was lost.";
      try {
        for await (const batch of follow("/audit/stream", { ...query, next_token: token }, ending)) {
          if (ending.aborted) return;
          if (status.textContent !== "Live") say("running", "Live");
          if (batch.length) addNewer(batch);
        }
      } catch (error) {
        if (error.status) problem = `${sentence(error.message)}.`;
      }
      if (!ending.aborted) say("crashed", `${problem} Trying again…`);
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
  }

  toggle.addEventListener("click", () => {
    isHeld = !isHeld;
    listen();
  });
  document.addEventListener("visibilitychange", listen, { signal });
  scope.onchange = restart;
  fill(toggle, icon("pause"), "Hold");
  restart();

  const options = (any, all) => Object.fromEntries([["", any], ...all.split(" ").map((word) => [word, word])]);
  const filters = hasFilters && h(
    ".filters",
    { role: "search" },
    scope.search("contains", "Search hosts, paths and rules"),
    scope.select("verdict", "Verdict", options("Any verdict", VERDICTS)),
    scope.select("kind", "Kind", options("Any kind", KINDS)),
    scope.controls(signal),
  );
  return [filters, h("section.card.flush", h(".card-head", h("h2", "Events"), h(".row", status, toggle)), rows, note, foot)];
}

function identity(event) {
  return `${event.sandbox_id} ${event.seq}`;
}

function eventRow(event, namesSandbox) {
  const [layer, count] = [layerOf(event), event.detail.count];
  const summary = h(
    "summary",
    clock(event.time),
    h("span.verdict", verdictBadge(event.verdict)),
    h("span.kind", event.kind),
    h("span.what.clipped", mono(subject(event)), count > 1 && h("span.hint", ` ×${number(count)}`), remark(event)),
    h("span.layer", layer && layerBadge(layer)),
    namesSandbox && h("span.who.clipped", event.sandbox),
  );
  const details = h("details", summary);
  details.addEventListener("toggle", () => details.append(particulars(event)), { once: true });
  return h("li", { class: event.verdict, "data-event": identity(event) }, details);
}

function layerOf({ kind, verdict, rule }) {
  if (verdict === "allow") return null;
  if (["redaction", "injection"].includes(kind) || GUARDRAIL_RULES.test(rule)) return "guardrail";
  return verdict !== "flag" && WALL_RULES.test(rule) ? "wall" : null;
}

function subject(event) {
  if (Array.isArray(event.detail.command)) return commandLine(event.detail.command);
  if (event.host) return [event.method, destination(event) + (event.path ?? "")].filter(Boolean).join(" ");
  return event.path ?? event.rule;
}

function remark({ kind, rule, detail }) {
  const found = kind === "redaction" && detail.type && dataType(detail.type);
  const text = found || (detail.reason ?? detail.outcome ?? detail.secret ?? (kind === "file" && rule.replace("file.", "")));
  return text && h("span.hint.remark", String(text));
}

function particulars(event) {
  const shown = (value) => (typeof value === "string" ? value : mono(JSON.stringify(value)));
  const isRun = !event.sandbox.startsWith("@");
  return h(
    ".particulars",
    facts(
      ["Rule", mono(event.rule)],
      ["Host", event.host && mono(event.port ? `${event.host}, port ${event.port}` : event.host)],
      ["Path", event.path && mono(event.path)],
      ...Object.entries(event.detail).map(([name, value]) => [sentence(words(name)), shown(value)]),
      ["Sandbox", isRun ? h("a", { href: path`#/sandboxes/${event.sandbox_id}` }, event.sandbox) : event.sandbox],
      ["Recorded", mono(`${event.time}, number ${event.seq}`)],
    ),
  );
}
