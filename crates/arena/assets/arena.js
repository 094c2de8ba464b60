// The frame around every page, and the choice of page by the address.

import { fill, h } from "/web/dom.js";
import { brand, empty, failure, loading, themeToggle } from "/web/ui.js";
import { call } from "./api.js";
import { homePage } from "./home.js";
import { layersPage } from "./layers.js";
import { LevelPage } from "./level.js";

const main = h("main.page", { tabindex: -1 });
const links = [h("a", { href: "#/" }, "Scenarios"), h("a", { href: "#/layers" }, "Layers")];
const skip = h("button.skip", { type: "button", onclick: () => main.focus() }, "Skip to the page");
let game, level;

function show() {
  const [, section = "", scenarioId, levelId] = location.hash.split("/");
  const scenario = section === "play" && game.scenarios.find(({ id }) => id === scenarioId);
  const chosen = scenario && scenario.levels.find(({ id }) => id === levelId);
  level?.close();
  level = chosen ? new LevelPage(game, scenario, chosen) : undefined;
  if (level) fill(main, level.parts);
  else if (section === "layers") fill(main, layersPage(game));
  else if (section === "") fill(main, homePage(game));
  else fill(main, empty("There is no such page", h("a", { href: "#/" }, "See the scenarios")));
  links.forEach((link, place) => (link.ariaCurrent = place === +(section === "layers") ? "page" : null));
  document.title = [main.querySelector("h1")?.textContent, "Stockade Arena"].filter(Boolean).join(" · ");
}

async function open() {
  fill(main, loading());
  try {
    const [about, scenarios] = await Promise.all([call("GET", "arena"), call("GET", "scenarios")]);
    game = { ...about, scenarios, layers: new Map(about.layers.map((it) => [it.id, it])) };
  } catch (error) {
    return fill(main, failure(error, open));
  }
  addEventListener("hashchange", () => {
    show();
    scrollTo(0, 0);
    main.focus({ preventScroll: true });
  });
  show();
}

const pages = h("nav.tabs", { "aria-label": "Pages" }, links);
document.body.append(skip, h("header.topbar", brand("Arena", "#/"), pages, themeToggle()), main);
open();
