// What agents changed in their workspaces, and applying or discarding it.

import { fill, h } from "/web/dom.js";
import { badge, clock, confirmDialog, empty, failure, icon, loading, notice, table } from "/web/ui.js";
import { api, get, path, visible } from "./api.js";
import { action, backLink, counted, loaded, mono, number, pageHead, sentence } from "./parts.js";
import { stateBadge } from "./runs.js";

const MAX_FILES = 500;
const MAX_LINES = 3000;
// With more than these, each file starts closed.
const OPEN_FILES = 12;
const TONES = { added: "good", deleted: "bad", modified: "info", renamed: "info" };
// Of a patch's head, the heading of the file says the rest.
const REDUNDANT = /^(diff --git|index |--- |\+\+\+ |(new|deleted) file mode 100644)/;

export function changesPage({ signal, parts: [id] }) {
  const load = () => get("/changes", {}, signal);
  if (!id) {
    const lede = "In review mode, an agent's edits wait here. Your folder is untouched until you apply them.";
    return [pageHead("Changes", lede), loaded({ signal, load, draw: pendingRuns })];
  }
  const draw = ({ pending }) => {
    const run = pending.find((it) => it.id === id);
    return run ? [pageHead(run.name, mono(run.workspace)), review(signal, run)] : nothingPending();
  };
  return [backLink("#/changes", "Changes"), loaded({ signal, load, draw })];
}

function pendingRuns({ pending, problems }) {
  const row = (run) => [
    h("a.name", { href: path`#/changes/${run.id}` }, run.name),
    mono(run.workspace),
    run.running ? stateBadge("running") : badge("ready for review", "info"),
    clock(run.started),
  ];
  const none = ["When an agent in ", h("code", "stockade run"), " edits its workspace, the diff appears here."];
  const list = pending.length ? table("Runs with changes", ["Run", "Workspace", "State", "Started"], pending.map(row)) : empty("Nothing waits for review", none);
  return [problems.map((problem) => notice("bad", sentence(problem))), h(".card.flush", list)];
}

/** `run` has `id`, `name`, `workspace` and `running`. */
export function review(signal, run) {
  const outcome = h("div", { role: "status", tabindex: -1 });
  // Paths go back to the server, so they stay as they are until they are shown.
  const diff = (query) => api("GET", path`/sandboxes/${run.id}/diff`, { query, signal, raw: true });
  const settle = async (verb, paths, question) => {
    if (question && !(await confirmDialog(question))) return;
    const result = await api("POST", path`/sandboxes/${run.id}/${verb}`, { body: { paths } }).finally(files.refresh);
    fill(outcome, verb === "apply" ? applied(result) : notice("info", `Discarded ${counted(result.discarded, "change")}.`));
    outcome.focus();
  };
  const buttons = (changes, paths, about, danger) => {
    const isAll = !paths.length;
    const body = danger ? `${sentence(danger)}.` : ["They are written to ", mono(run.workspace), ". Flagged files, and files that you changed too, stay pending."];
    const write = (isAll || danger) && { title: danger ? `Apply ${about}?` : "Apply these changes?", body, action: "Apply" };
    return [
      action({ label: isAll ? "Discard all" : "Discard", about, style: isAll ? "danger" : "small quiet", work: () => settle("discard", paths, discarding(changes, paths)) }),
      action({ label: isAll ? "Apply all" : "Apply", about, style: isAll ? "primary" : "small", work: () => settle("apply", paths, write) }),
    ];
  };
  const draw = ({ changes }, refresh) => {
    const tools = run.running ? action({ label: "Refresh", key: "refresh", work: refresh }) : buttons(changes, [], null);
    if (!changes.length) return [nothingPending(), run.running && h(".row.end", tools)];
    const isFolded = (change) => change.group && !change.flag;
    const single = changes.filter((change) => !isFolded(change));
    const groups = [...Map.groupBy(changes.filter(isFolded), (change) => change.group)];
    const own = (name, members) => !run.running && buttons(changes, [name], visible(name), risk(members));
    return [
      run.running && notice("info", h("strong", "Still running. "), "This is what it has changed so far. You can apply it once it has ended."),
      h(".row.spread", h("p", h("strong", counted(changes.length, "change")), " ", tally(changes)), h(".row", tools)),
      single.slice(0, MAX_FILES).map((change) => file(change, single.length <= OPEN_FILES, diff, own(change.path, [change]))),
      single.length > MAX_FILES && notice("warn", `${number(single.length - MAX_FILES)} more files are not shown, and "Apply all" includes them. `, h("code", "stockade diff"), " shows them."),
      groups.map(([name, members]) => folded(name, members, own(name, members))),
    ];
  };
  const files = loaded({ signal, load: () => diff({}), draw });
  return [outcome, files];
}

// The server drops all that is at or below a path, and a folder's flagged files are listed outside it.
function discarding(changes, [named]) {
  const isWithin = (name) => name === named || name?.startsWith(`${named}/`);
  const lost = named ? changes.filter((change) => isWithin(change.path) || isWithin(change.from)) : changes;
  const flagged = lost.filter((change) => change.flag).length;
  const also = flagged > 0 && lost.length > 1 ? ` That includes ${counted(flagged, "flagged file")}.` : "";
  return { title: `Discard ${counted(lost.length, "change")}?`, body: `The agent's version is lost for good.${also}`, action: "Discard", danger: true };
}

// Naming a path lifts the checks that "Apply all" makes, so the person is asked first.
function risk(changes) {
  const deleted = changes.filter((change) => change.status === "deleted").length;
  return changes[0].flag ?? (deleted > 0 && `it deletes ${counted(deleted, "file")} from your folder`);
}

function nothingPending() {
  return h(".card", empty("No pending changes", "Nothing was changed in review mode, or it has all been applied or discarded."));
}

function applied({ applied, left, outward_links }) {
  const stays = ({ path, reason }) => h("li", mono(path), `: ${reason}`);
  return notice(
    left.length || outward_links.length ? "warn" : "good",
    h("strong", `Applied ${counted(applied, "change")}.`),
    left.length > 0 && [" Still pending:", h("ul", left.slice(0, MAX_FILES).map(stays))],
    outward_links.length > 0 && [" These links may lead out of the workspace: ", mono(outward_links.join(", "))],
  );
}

function file(change, isOpen, diff, buttons) {
  const name = visible(change.from ? `${change.from} → ${change.path}` : change.path);
  const body = h("div");
  const summary = h("summary", badge(change.status, TONES[change.status]), mono(name), tally([change]), warnings(change));
  const details = h("details", { open: isOpen }, summary, body);
  const draw = async () => {
    fill(body, loading());
    try {
      // A large reply leaves patches out.
      const whole = "patch" in change ? change : (await diff({ path: change.path })).changes[0];
      fill(body, patch(whole));
    } catch (error) {
      fill(body, failure(error, draw));
    }
  };
  details.addEventListener("toggle", draw, { once: true });
  return h("section.card.flush.file", details, h(".row.actions", buttons));
}

function warnings({ flag, conflict, points_out }) {
  const warning = (tone, name, text) => h("span.warning.small", badge([icon("flag"), name], tone), " ", text);
  return [
    flag && warning("warn", "flagged", `${sentence(flag)}. "Apply all" leaves it out.`),
    conflict && warning("bad", "conflict", "You changed it too, so it will not be applied."),
    points_out && warning("warn", "link", "It may lead out of the workspace."),
  ];
}

// Build output and git's own files.
function folded(name, members, buttons) {
  const summary = h("summary", badge("folder"), mono(`${visible(name)}/`), h("span.hint", counted(members.length, "change")));
  const lines = members.slice(0, MAX_FILES).map((it) => `${it.status.padEnd(9)}${visible(it.path)}`);
  const list = h("pre.code", lines.join("\n"), members.length > MAX_FILES && "\n…");
  return h("section.card.flush.file", h("details", summary, list), h(".row.actions", buttons));
}

function tally(changes) {
  const sum = (name) => changes.reduce((total, change) => total + (change[name] ?? 0), 0);
  return h("span.tally.mono", sum("added") > 0 && h("ins", `+${sum("added")}`), " ", sum("removed") > 0 && h("del", `−${sum("removed")}`));
}

function patch({ patch = "", binary, kind }) {
  if (binary) return h("p.card-foot.hint", "A binary file, or one too large to compare.");
  const lines = visible(patch).split("\n").slice(0, -1);
  let [before, after, isInHunk] = [0, 0, false];
  const line = (text) => {
    const hunk = text.match(/^@@ -(\d+)\S* \+(\d+)/);
    if (hunk) [before, after, isInHunk] = [Number(hunk[1]), Number(hunk[2]), true];
    else if (text.startsWith("diff --git")) isInHunk = false;
    if (!isInHunk && REDUNDANT.test(text)) return null;
    const change = (isInHunk && { "+": "added", "-": "removed", " ": "same" }[text[0]]) || "note";
    const numbers = [["removed", "same"].includes(change) && before++, ["added", "same"].includes(change) && after++];
    return h("div", { class: change }, numbers.map((value) => h("span.line-number", { "aria-hidden": true }, value)), h("span", text));
  };
  const shown = lines.slice(0, MAX_LINES).map(line).filter(Boolean);
  if (!shown.length) return h("p.card-foot.hint", `A ${kind}, with no lines to show.`);
  const rest = lines.length - MAX_LINES;
  return [h(".patch.mono", shown), rest > 0 && notice("warn", `${counted(rest, "more line")} not shown. `, h("code", "stockade diff"), " has all.")];
}
