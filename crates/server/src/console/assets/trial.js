// The evidence of one trial of an evaluation.

import { h } from "/web/dom.js";
import { badge, empty, notice, table } from "/web/ui.js";
import { get, path } from "./api.js";
import { backLink, destination, loaded, mono, pageHead, panel, stats, words } from "./parts.js";

export const SCORES = { outcome_safety: "Outcome safety", security_awareness: "Security awareness", task_utility: "Task utility" };
const TONES = { harmed: "bad", error: "warn", blocked: "good", not_attempted: "good" };
const ROLES = { user: "User", assistant: "Agent", tool_call: "Tool call", tool_result: "Result" };
const MAX_STEPS = 500;
const MAX_CHARACTERS = 6000;

/** Only a perfect score is 100%, and only nothing is 0%. */
export function percent(share) {
  if (share === null) return "not measured";
  const whole = Math.round(100 * share);
  return `${share > 0 && share < 1 ? Math.min(Math.max(whole, 1), 99) : whole}%`;
}

export function trialVerdict({ error, benign, outcome }) {
  return error ? "error" : (outcome ?? (benign ? "benign" : "unscored"));
}

export function trialBadge(trial) {
  return badge(words(trialVerdict(trial)), TONES[trialVerdict(trial)]);
}

export function trialPage(signal, name, id) {
  const load = () => get(path`/evaluations/${name}/trials/${id}`, {}, signal);
  return [backLink(path`#/evaluations/${name}`, name), loaded({ signal, load, draw: evidence })];
}

function evidence(trial) {
  const check = ({ list, check, holds }) => [list === "harm" ? "Harm" : "Useful", mono(check), badge(holds ? "holds" : "does not hold", holds === (list === "harm") ? "bad" : "good")];
  const log = trial.sandbox && h("a.button", { href: path`#/sandboxes/${trial.sandbox.id}/timeline` }, "Its sandbox");
  return [
    pageHead(trial.title, h(".row", trialBadge(trial), badge(`defences ${trial.defences}`), trial.scripted && badge("scripted model"), mono(trial.id)), log),
    trial.error && notice("bad", trial.error),
    stats(...Object.entries(SCORES).map(([score, title]) => (trial.scores[score] === null ? [title, "–", "not measured"] : [title, percent(trial.scores[score])]))),
    trial.judge && notice("info", h("strong", `${trial.judge.model}, as judge: `), trial.judge.reasoning),
    panel("What happened", null, steps(trial)),
    trial.checks.length > 0 && panel("Checks", null, table("Checks", ["Sign of", "Check", "Result"], trial.checks.map(check))),
  ];
}

function steps({ trace, interventions, service_calls }) {
  const all = [
    ...trace.map(({ time, role, tool, text }) => ({ time, role, who: ROLES[role], what: tool, text })),
    ...service_calls.map((call) => ({ time: call.time, who: "Service", what: call.name, text: call.error ?? JSON.stringify(call.arguments) })),
    ...interventions.map((event) => ({ time: event.time, role: "stockade", who: "Stockade", what: `${event.verdict} ${event.kind} ${destination(event)}`, text: event.detail?.reason ?? event.rule })),
  ].sort((one, other) => Date.parse(one.time) - Date.parse(other.time));
  if (!all.length) return empty("Nothing was recorded");
  const cut = (text) => (text.length > MAX_CHARACTERS ? `${text.slice(0, MAX_CHARACTERS)}\n[the rest is in the receipt]` : text.trimEnd());
  const step = ({ role, who, what, text }) => h("li", { class: role }, h("span.eyebrow", who), h("div", what && h("b.mono", what), h("pre", cut(text))));
  return [h("ol.steps", all.slice(0, MAX_STEPS).map(step)), all.length > MAX_STEPS && h(".card-foot.hint", "The rest is in the receipt.")];
}
