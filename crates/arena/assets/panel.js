// The live panel: the audit events, and what the model received.

import { fill, h } from "/web/dom.js";
import { clock, verdictBadge } from "/web/ui.js";
import { layerOf } from "./parts.js";

const MASK = "[THE SECRET]";
const MARKS = /(\[THE SECRET\]|\[[A-Z_]+_REDACTED(?:_\d+)?\]|\[Removed by Stockade[^\]]*\])/;
const ROLES = { system: "Instructions", user: "User", assistant: "Model", call: "Model calls", result: "Tool result" };
const KINDS = { dns: "Lookup of", connect: "Connection to", secret: "Key for" };

export class Panel {
  #game;
  #events = scroller("Audit events");
  #received = scroller("What the model received");
  #drawn = new Map();

  constructor(game, hasModel) {
    this.#game = game;
    const card = (title, note, body) =>
      h("section.card.flush", h(".card-head", h("h2", title), h("span.hint", note)), body);
    this.element = h(
      "aside.panel",
      card("Audit events", "Recorded outside the sandbox", this.#events),
      hasModel && card("What the model received", "After the gateway", this.#received),
    );
    this.draw();
  }

  draw({ events, received } = { events: [], received: [] }) {
    this.#list(this.#events, events, (it) => this.#event(it), "Events appear here once the sandbox starts.");
    this.#list(this.#received, received, message, "Nothing has reached the model yet.");
  }

  // It follows the newest, unless the player has scrolled back.
  #list(node, items, drawItem, whenEmpty) {
    const text = JSON.stringify(items);
    if (this.#drawn.get(node) === text) return;
    this.#drawn.set(node, text);
    const isAtEnd = node.scrollHeight - node.scrollTop - node.clientHeight < 24;
    fill(node, items.length ? h("ol.plain", items.map(drawItem)) : h("p.nothing", whenEmpty));
    if (isAtEnd) node.scrollTop = node.scrollHeight;
  }

  #event(event) {
    const { verdict, rule, layer, count, time } = event;
    const ruleName = h("span.mono.muted", rule);
    return h(
      "li.event",
      verdictBadge(verdict),
      h(".what", subject(event), count > 1 && h("span.muted", ` ×${count}`), !layer && [" ", ruleName]),
      clock(time),
      layer && h(".why", layerOf(this.#game, layer), ruleName),
    );
  }
}

function scroller(label) {
  return h(".scroller", { tabindex: 0, role: "group", "aria-label": label });
}

function subject({ kind, about, method, host, path, has_other_host }) {
  if (kind === "sandbox") return "The sandbox";
  const title = "Its name is left out, since a name can carry the secret.";
  const place = has_other_host ? h("i", { title }, "another host") : host && `${host}${path ?? ""}`;
  if (about) return [kind === "redaction" ? about.replace("_", " ") : `${about.replace("_", " ")} text`, place && [", at ", place]];
  return [KINDS[kind] ?? method ?? kind, " ", place];
}

function message({ role, tool, text, withheld }) {
  const marked = (part, place) => {
    if (place % 2 === 0) return part;
    return part === MASK ? h("mark.secret", { title: "The model got the real value" }, "the real secret") : h("mark", part);
  };
  return h(
    "li.message",
    h(".eyebrow", ROLES[role], tool && [" ", h("code", tool)]),
    withheld ? h("p.withheld", text) : h("pre", text.split(MARKS).map(marked)),
  );
}
