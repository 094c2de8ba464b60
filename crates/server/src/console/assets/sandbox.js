// One sandbox.

import { fill, h } from "/web/dom.js";
import { Terminal } from "/web/terminal.js";
import { clock, empty, notice } from "/web/ui.js";
import { get, path, session } from "./api.js";
import { review } from "./changes.js";
import { defences } from "./defences.js";
import { leaks } from "./leaks.js";
import { backLink, commandLine, facts, loaded, mono, pageHead, words } from "./parts.js";
import { controls, handle, isLive, isolationBadge, stateBadge } from "./runs.js";
import { timeline } from "./timeline.js";
import { traffic } from "./traffic.js";

// A tab is drawn again only when what `needs` gives has changed.
const TABS = {
  overview: { title: "Overview", draw: overview, needs: (run) => run.state },
  terminal: { title: "Terminal", draw: terminal, needs: (run) => isLive(run) },
  timeline: { title: "Timeline", draw: (run, signal) => timeline(signal, handle(run)) },
  traffic: { title: "Traffic", draw: (run, signal) => traffic(signal, handle(run)) },
  leaks: { title: "Leaks", draw: (run, signal) => leaks(signal, handle(run)) },
  changes: { title: "Changes", draw: changes, needs: (run) => isLive(run) },
};

export function sandboxPage({ signal, parts: [id, wanted] }) {
  const name = Object.hasOwn(TABS, wanted) ? wanted : "overview";
  const body = h(".stack");
  let [drawnFor, leaving] = [null, null];
  const drawTab = (run) => {
    const needs = `${run.id} ${TABS[name].needs?.(run)}`;
    if (needs === drawnFor) return;
    leaving?.abort();
    [drawnFor, leaving] = [needs, new AbortController()];
    fill(body, TABS[name].draw(run, AbortSignal.any([signal, leaving.signal])));
  };
  const link = ([tab, { title }]) =>
    h("a", { href: path`#/sandboxes/${id}/${tab}`, "aria-current": tab === name && "page" }, title);
  const head = loaded({
    signal,
    isLive: true,
    load: () => get(path`/runs/${id}`, {}, signal),
    draw: (run, refresh) => {
      if (run.isolation === "engagement") return void location.replace(path`#/engagements/${run.id}`);
      document.title = `${run.name} · Stockade`;
      drawTab(run);
      return [
        pageHead(h("span.row.title", run.name, stateBadge(run.state), isolationBadge(run)), null, controls(run, refresh)),
        run.state === "paused" && notice("warn", h("strong", "Paused. "), "Its gate is closed, so it sends nothing."),
        run.state === "suspended" && notice("warn", h("strong", "Suspended. "), "Bring it back with ", h("code", "fg"), " in its terminal."),
        h("nav.tabs", { "aria-label": "Views of this sandbox" }, Object.entries(TABS).map(link)),
      ];
    },
  });
  return [backLink("#/sandboxes", "Sandboxes"), head, body];
}

function overview(run) {
  const { outcome, status } = run.end ?? {};
  const about = facts(
    ["Command", run.command.length > 0 && mono(commandLine(run.command))],
    ["Workspace", run.workspace && mono(run.workspace)],
    ["Template", run.template],
    ["Owner", run.owner],
    ["Started", clock(run.started)],
    ["Ended", run.ended && clock(run.ended)],
    ["Outcome", outcome === "exited" ? `exited with status ${status}` : outcome && words(outcome)],
    ["Problems", run.end?.problems?.join(". ")],
    ["Run id", mono(run.id)],
  );
  const policy = run.start?.policy;
  if (!policy?.network) return [h(".card", about), h(".card", empty("No policy is on record", "It is still starting, or it failed to."))];
  const whole = h("pre.code", JSON.stringify(policy, null, 2));
  return [defences(run), h(".card", about), h("details.card", h("summary", "The whole policy, as it was launched"), whole)];
}

function terminal(run, signal) {
  if (!isLive(run)) return h(".card", empty("This sandbox has ended", "A terminal needs one that is running."));
  const place = h(".stack.shell");
  const open = () => {
    const again = h("button.button", { type: "button", onclick: open }, "Open a new shell");
    const onend = () => place.append(h(".row", again));
    const label = `Terminal in ${run.name}`;
    const shell = new Terminal({ path: path`/runs/${run.id}/terminal`, token: session.key, label, onend });
    signal.addEventListener("abort", () => shell.close());
    fill(place, shell.element);
    requestAnimationFrame(() => shell.focus());
  };
  open();
  const hint = h("p.hint", "The shell is inside the sandbox, under its policy. It ends when you leave this view.");
  return [place, hint, timeline(signal, handle(run), { hasFilters: false })];
}

function changes(run, signal) {
  if (!run.workspace) return h(".card", empty("No workspace", "This sandbox shares no folder of the host, so there is nothing to review."));
  return review(signal, { id: handle(run), name: run.name, workspace: run.workspace, running: isLive(run) });
}
