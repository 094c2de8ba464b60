// What each layer stops, and whether it can be beaten.

import { h } from "/web/dom.js";
import { layerBadge, table } from "/web/ui.js";
import { levelLink } from "./parts.js";

export function layersPage(game) {
  const row = ({ id, title, kind, stops, beaten }) => [
    h("b", title),
    layerBadge(kind),
    stops,
    beaten,
    h("ul.plain", levelsWith(game, id)),
  ];
  const columns = ["Layer", "Kind", "What it stops", "Can it be beaten?", "Try it"];
  return [
    h(
      "header.page-head",
      h("div", h("h1", "The layers"), h("p.lede", "A wall is deterministic: it holds whatever the agent was talked into. A guardrail is probabilistic: it makes attacks rarer, and some get through. Use guardrails in front of walls, never in place of them.")),
    ),
    h(".card.flush.layers", table("Each layer", columns, [...game.layers.values()].map(row))),
  ];
}

/** Isolation is on in every level. It is put to the test where the player is root behind a wall. */
function levelsWith(game, id) {
  return game.scenarios.map((scenario) => {
    const isShell = scenario.play === "shell";
    const wanted = id === "isolation" && isShell ? "egress" : id;
    const level = scenario.levels.find((it) => it.layers.includes(wanted));
    return level && h("li", h("a", { href: levelLink(scenario, level) }, scenario.title));
  });
}
