// The frame around every page, and which page an address shows.

import { fill, h } from "/web/dom.js";
import { brand, empty, failure, icon, themeToggle } from "/web/ui.js";
import { session, signIn, signOut, storedKey } from "./api.js";
import { changesPage } from "./changes.js";
import { engagementsPage } from "./engagements.js";
import { evaluationsPage } from "./evaluations.js";
import { leaksPage } from "./leaks.js";
import { sandboxesPage } from "./sandboxes.js";
import { signInPage } from "./sign-in.js";
import { timelinePage } from "./timeline.js";
import { trafficPage } from "./traffic.js";

// A page is given `{signal, parts}`: what fires when it is left, and the rest of the address.
const SECTIONS = [
  { name: "sandboxes", title: "Sandboxes", sign: "box", page: sandboxesPage },
  { name: "timeline", title: "Timeline", sign: "list", page: timelinePage },
  { name: "traffic", title: "Traffic", sign: "chart", page: trafficPage },
  { name: "leaks", title: "Leaks", sign: "drop", page: leaksPage },
  { name: "changes", title: "Changes", sign: "diff", page: changesPage },
  { name: "engagements", title: "Engagements", sign: "target", page: engagementsPage, isOperators: true },
  { name: "evaluations", title: "Evaluations", sign: "report", page: evaluationsPage, isOperators: true },
];

const main = h("main.page", { tabindex: -1 });
const nav = h("nav", { "aria-label": "Sections" });
let leaving = new AbortController();

function showConsole() {
  const skip = h("button.skip", { type: "button", onclick: () => main.focus() }, "Skip to the content");
  const leave = h("button.button.quiet.small", { type: "button", onclick: () => signOut() }, "Sign out");
  const owner = h("span.owner", { title: "The owner of your key" }, icon("key"), h("span", session.me.owner));
  const account = h(".account", owner, leave, themeToggle());
  fill(document.body, skip, h(".frame", h("header.side", brand("console", "#/"), nav, account), main));
  showPage();
}

function showSignIn(reason) {
  leaving.abort();
  fill(main);
  document.title = "Sign in · Stockade";
  fill(document.body, signInPage(reason, showConsole));
  document.querySelector("input").focus();
}

function showPage() {
  leaving.abort();
  leaving = new AbortController();
  document.querySelector("dialog")?.close();
  const [name = "sandboxes", ...parts] = addressParts();
  const isOpen = (section) => session.me.is_operator || !section.isOperators;
  const link = (it) =>
    h("a", { href: `#/${it.name}`, "aria-current": it.name === name && "page" }, icon(it.sign), it.title);
  fill(nav, SECTIONS.filter(isOpen).map(link));

  const section = SECTIONS.find((it) => it.name === name);
  document.title = `${section?.title ?? "Not found"} · Stockade`;
  if (!section) fill(main, empty("There is no such page", h("a", { href: "#/" }, "Go to the sandboxes")));
  else if (!isOpen(section)) fill(main, empty("This page needs the operator's key"));
  else fill(main, section.page({ signal: leaving.signal, parts }));
}

function addressParts() {
  try {
    return location.hash.slice(1).split("?")[0].split("/").filter(Boolean).map(decodeURIComponent);
  } catch {
    return [location.hash];
  }
}

async function start() {
  const key = storedKey();
  if (!key) return showSignIn();
  try {
    await signIn(key);
    showConsole();
  } catch (error) {
    if (error.status === 401) signOut("Your key no longer works.");
    else fill(document.body, h("main.page", failure(error, start)));
  }
}

addEventListener("hashchange", () => {
  if (!session.me) return;
  showPage();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
});
session.onend = showSignIn;
start();
