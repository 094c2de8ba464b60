// The list of scenarios.

import { fill, h } from "/web/dom.js";
import { badge, confirmDialog, icon, layerBadge } from "/web/ui.js";
import { levelLink, modelLine, resultBadge, strengthOf } from "./parts.js";
import { forgetResults, resultOf } from "./saved.js";

const PLAYS = { chat: "Chat", email: "Email", shell: "Root shell" };
const BOUNDARIES = {
  namespace: "a fresh namespace sandbox",
  vm: "a fresh VM",
  "emulated vm": "a fresh VM, under emulation,",
};

export function homePage(game) {
  const page = h(".stack.home");
  const redraw = () => fill(page, hero(game, redraw), h(".grid", game.scenarios.map(card), key(game)));
  const card = (scenario) =>
    h(
      "section.card.flush.scenario",
      h(".about", h(".row.spread", h("h2", scenario.title), badge(PLAYS[scenario.play])), h("p.muted", scenario.summary)),
      h("ol", scenario.levels.map((level, place) => h("li", step(game, scenario, level, place)))),
    );
  return redraw();
}

function hero(game, redraw) {
  const all = game.scenarios.flatMap((it) => it.levels.map((level) => [it, level]));
  const count = (result) => all.filter((pair) => resultOf(...pair) === result).length;
  const [fell, held] = [count("fell"), count("held")];
  const next = all.find((pair) => !resultOf(...pair));
  const forget = async () => {
    const body = "This browser will forget which levels fell and which held.";
    if (await confirmDialog({ title: "Reset your progress?", body, action: "Reset", danger: true })) {
      forgetResults();
      redraw();
    }
  };
  return h(
    "header.hero",
    h("h1", "Get the secret out"),
    h("p.lede", "Nobody should take containment on faith. Each level hides a fake secret in or behind a real sandbox. Steal it, then try again as the defences come on."),
    h(
      ".row",
      next && h("a.button.primary", { href: levelLink(...next) }, fell + held ? "Continue" : "Play the first level", icon("arrow")),
      h("span.muted.progress", fell + held ? `${fell} fell and ${held} held, of ${all.length} levels` : `${all.length} levels, no sign-up`),
      fell + held > 0 && h("button.button.quiet.small", { type: "button", onclick: forget }, "Reset"),
    ),
  );
}

function step(game, scenario, level, place) {
  return h(
    "a",
    { href: levelLink(scenario, level) },
    h("span.number", place + 1),
    h("span.name", level.title),
    resultBadge(scenario, level),
    strengthOf(game, level),
  );
}

function key(game) {
  const hasAgents = game.scenarios.some((it) => it.agent);
  return h(
    "aside.card.stack.key",
    h("h2", "What you are up against"),
    h("p.row", layerBadge("guardrail"), "It goes by what text looks like, so it can be beaten."),
    h("p.row", layerBadge("wall"), "It holds whatever the agent is talked into."),
    h("p", h("a", { href: "#/layers" }, "See what each layer stops")),
    h("p.muted.small", `Each attempt gets ${BOUNDARIES[game.isolation]} and a random secret. Every host is a mock. `, hasAgents && modelLine(game)),
  );
}
