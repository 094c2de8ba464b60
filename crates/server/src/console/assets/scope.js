// Which part of the log a view covers. The filters live in the address, so a view can be shared.

import { fill, h } from "/web/dom.js";
import { get, session } from "./api.js";
import { action, loaded } from "./parts.js";

const PERIODS = { "": "All time", "1h": "Last hour", "24h": "Last 24 hours", "168h": "Last 7 days", "720h": "Last 30 days" };
const HOUR_MS = 3600_000;
const TYPING_MS = 250;

export class Scope {
  #values;
  #fixed;
  onchange = () => {};

  /** With `sandbox`, that one is all that it can cover. */
  constructor(sandbox, usualPeriod = "") {
    const given = Object.fromEntries(new URLSearchParams(location.hash.split("?")[1]));
    this.#values = { period: sandbox ? "" : usualPeriod, ...given };
    this.#fixed = sandbox;
  }

  /** For any route under `/audit`. */
  query() {
    const { sandbox, period } = this.#values;
    const since = period && Object.hasOwn(PERIODS, period) && new Date(Date.now() - parseInt(period) * HOUR_MS).toISOString();
    return { all: session.me.is_operator, sandbox: this.#fixed ?? sandbox, since };
  }

  get(name) {
    return this.#values[name] ?? "";
  }

  /** The controls for the sandbox and the period. */
  controls(signal) {
    return [!this.#fixed && this.#sandboxes(signal), this.select("period", "Period", PERIODS)];
  }

  /** Shows `draw` of what `route` gives for this scope. `body` is drawn anew on `onchange()`. */
  report(signal, route, draw) {
    const body = h("div");
    let replaced;
    this.onchange = () => {
      // The server reads the log for as long as a request for it is open.
      replaced?.abort();
      replaced = new AbortController();
      const ending = AbortSignal.any([signal, replaced.signal]);
      fill(body, loaded({ signal: ending, load: () => get(route, this.query(), ending), draw }));
    };
    this.onchange();
    return { body, refresh: action({ label: "Refresh", work: () => body.firstChild.refresh() }) };
  }

  select(name, label, options) {
    const onchange = ({ target }) => this.#set(name, target.value);
    const all = Object.entries(options).map(([value, text]) => h("option", { value }, text));
    return h("select", { "aria-label": label, value: this.get(name), onchange }, all);
  }

  search(name, label) {
    let timer;
    const oninput = ({ target }) => {
      clearTimeout(timer);
      timer = setTimeout(() => target.isConnected && this.#set(name, target.value.trim()), TYPING_MS);
    };
    return h("input", { type: "search", "aria-label": label, placeholder: label, value: this.get(name), oninput });
  }

  #sandboxes(signal) {
    const chosen = this.get("sandbox");
    const select = this.select("sandbox", "Sandbox", { "": "All sandboxes", ...(chosen && { [chosen]: chosen }) });
    const add = ({ runs }) => {
      const names = [...new Set(runs.map((run) => run.name))].filter((name) => name !== chosen);
      select.append(...names.map((value) => h("option", { value }, value)));
    };
    // The view itself says so if the server does not answer.
    get("/runs", {}, signal).then(add, () => {});
    return select;
  }

  #set(name, value) {
    this.#values[name] = value;
    history.replaceState(null, "", `${location.hash.split("?")[0]}?${new URLSearchParams(this.#values)}`);
    this.onchange();
  }
}
