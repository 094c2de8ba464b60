// Small things that several pages show.

import { h } from "/web/dom.js";
import { badge, icon, layerBadge } from "/web/ui.js";
import { resultOf } from "./saved.js";

export const levelLink = (scenario, level) => `#/play/${scenario.id}/${level.id}`;

/** A scenario's text, in which backticks mark code. */
export function prose(text, code = (words) => h("code", words)) {
  return text.split("`").map((part, place) => (place % 2 ? code(part) : part));
}

export function layerOf(game, id) {
  const { kind, title } = game.layers.get(id);
  return layerBadge(kind, `${title} · ${kind}`);
}

/** The strongest kind of defence that a level has. */
export function strengthOf(game, level) {
  const kinds = level.layers.map((id) => game.layers.get(id).kind);
  const kind = ["wall", "guardrail"].find((it) => kinds.includes(it));
  return kind ? layerBadge(kind) : h("span.muted.small", "undefended");
}

export function resultBadge(scenario, level) {
  const result = resultOf(scenario, level);
  if (result === "fell") return badge([icon("flag"), "fell"], "warn");
  return result === "held" && badge([icon("check"), "held"], "good");
}

export function modelLine({ model }) {
  return model.stand_in
    ? "A rule-based, gullible stand-in plays the agent. It is not a language model."
    : `The model ${model.name} plays the agent.`;
}
