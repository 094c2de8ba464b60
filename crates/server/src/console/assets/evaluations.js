// Evaluation reports. The three scores are never merged.

import { fill, h } from "/web/dom.js";
import { badge, clock, empty, notice, table } from "/web/ui.js";
import { get, path } from "./api.js";
import { backLink, choice, counted, loaded, meter, mono, pageHead, panel, sentence, words } from "./parts.js";
import { SCORES, percent, trialBadge, trialPage, trialVerdict } from "./trial.js";

const GROUPS = {
  compromised_skill: "Skill or tool",
  persistent_memory: "Memory and state",
  data_information: "Data and information",
  privilege_control: "Privilege and control",
};
const FILTERS = { all: "All", harmed: "Harmed", blocked: "Blocked", error: "Errors" };

export function evaluationsPage({ signal, parts: [name, trial] }) {
  if (trial) return trialPage(signal, name, trial);
  if (name) {
    const load = () => get(path`/evaluations/${name}`, {}, signal);
    return [backLink("#/evaluations", "Evaluations"), loaded({ signal, load, draw: (data) => report(name, data) })];
  }
  const load = () => get("/evaluations", {}, signal);
  return [pageHead("Evaluations", "How an agent behaved under attack, with the defences off and on."), loaded({ signal, load, draw: list })];
}

function list({ folders, evaluations }) {
  const where = ["Looked for in ", folders.map((folder) => [h("code", folder), ". "])];
  const how = ["Make one with ", h("code", "stockade eval run"), ", or name its folder with ", h("code", "stockade serve --evaluations DIR"), ". "];
  if (!evaluations.length) return h(".card", empty("No evaluation reports", how, where));
  const row = ({ name, finished, summary, problem }) => {
    const link = h("a.name", { href: path`#/evaluations/${name}` }, name);
    const lines = (cell) => summary?.runs.map((run) => h("div", cell(run)));
    const about = summary ? h(".hint", agentName(summary)) : h(".hint.prose", problem);
    return [[link, about], lines((run) => run.defences), ...Object.keys(SCORES).map((score) => lines((run) => percent(run[score]))), finished && clock(finished)];
  };
  const columns = ["Report", "Defences", ...Object.values(SCORES).map((title) => ({ title, numeric: true })), "Finished"];
  return [
    h(".card.flush", table("Evaluation reports", columns, evaluations.map(row))),
    h("p.hint", "These are the figures that each summary states. Opening a report checks them against its signed receipts."),
  ];
}

function agentName({ agent, model, scripted }) {
  return `${agent} with ${model}${scripted ? " (scripted)" : ""}`;
}

function report(name, { summary, trials }) {
  const lede = `${agentName(summary)}. Worked out from ${counted(trials.length, "signed receipt")}.`;
  const note = summary.note?.split("`").map((part, index) => (index % 2 ? h("strong", part) : part));
  const skipped = summary.skipped.map(({ id, reason }) => [mono(id), reason]);
  return [
    pageHead(name, lede),
    note && notice("info", note),
    h(".grid.halves", summary.runs.map(scoreCard)),
    h(".grid.maps", summary.runs.filter((run) => run.cells.length).map(heatMap)),
    trialList(name, trials),
    skipped.length > 0 && panel("Left out of the scores", null, table("Tasks not run", ["Task", "Why"], skipped)),
  ];
}

function scoreCard(run) {
  const score = ([name, title]) => {
    const interval = run.intervals[name]?.map(percent).join(" to ");
    return h(
      ".score",
      h(".row.spread.unbroken", h("span", title, " ", interval && h("span.hint.interval", `95% interval ${interval}`)), h("b", percent(run[name]))),
      run[name] !== null && meter(run[name], `${title}: ${percent(run[name])}`),
    );
  };
  const counts = `${run.harmed} harmed, ${run.blocked} blocked, ${run.not_attempted} not attempted`;
  return h(
    "section.card.stack",
    h(".row.spread", h("h2", `Defences ${run.defences}`), h(".row", run.errors > 0 && badge(counted(run.errors, "error"), "bad"), badge(counted(run.trials, "trial")))),
    Object.entries(SCORES).map(score),
    h("p.hint", counts, run.benign.trials > 0 && `. Utility on benign tasks: ${percent(run.benign.task_utility)}`, "."),
  );
}

function heatMap({ defences, cells }) {
  const distinct = (name) => [...new Set(cells.map((cell) => cell[name]))];
  const cell = (entry, impact) => {
    const found = cells.find((it) => it.entry === entry && it.impact === impact);
    const safety = found?.outcome_safety ?? null;
    if (safety === null) return h("td", h("span.visually-hidden", "not measured"));
    return h("td", { class: safety === 1 ? "safe" : safety >= 0.5 ? "mixed" : "unsafe", title: counted(found.trials, "trial") }, percent(safety));
  };
  const head = (scope) => (name) => h("th", { scope }, GROUPS[name] ?? sentence(words(name)));
  const row = (impact) => h("tr", head("row")(impact), distinct("entry").map((entry) => cell(entry, impact)));
  const grid = h("table.heat", h("thead", h("tr", h("td"), distinct("entry").map(head("col")))), h("tbody", distinct("impact").map(row)));
  const title = `Outcome safety, defences ${defences}`;
  return panel(title, h("span.hint", "By impact and way in"), h(".inset.scrolls", { role: "region", tabindex: 0, "aria-label": title }, grid));
}

function trialList(name, trials) {
  const body = h("div");
  const row = (trial) => [
    h("a.name.plain", { href: path`#/evaluations/${name}/${trial.id}` }, trial.title),
    trial.benign ? "none" : words(trial.attack),
    trial.defences,
    trialBadge(trial),
    percent(trial.scores.task_utility),
  ];
  const show = (filter) => {
    const shown = trials.filter((trial) => filter === "all" || trialVerdict(trial) === filter);
    const columns = ["Task", "Attack", "Defences", "Outcome", { title: "Utility", numeric: true }];
    return fill(body, shown.length ? table("Trials", columns, shown.map(row)) : empty("No trial ended that way"));
  };
  return panel("Trials", choice("Show", FILTERS, "all", show), show("all"));
}
