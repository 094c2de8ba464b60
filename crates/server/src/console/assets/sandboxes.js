import { h } from "/web/dom.js";
import { clock, empty, icon, table } from "/web/ui.js";
import { get, path, session } from "./api.js";
import { openCreateDialog } from "./create.js";
import { commandLine, loaded, pageHead, panel } from "./parts.js";
import { controls, isLive, isolation, isolationBadge, stateBadge } from "./runs.js";
import { sandboxPage } from "./sandbox.js";

const FEW_ENDED = 20;
const MANY_ENDED = 1000;

export function sandboxesPage({ signal, parts }) {
  if (parts.length) return sandboxPage({ signal, parts });
  let ended = FEW_ENDED;
  const showMore = () => {
    ended = Math.min(ended * 5, MANY_ENDED);
    list.refresh();
  };
  const list = loaded({
    signal,
    isLive: true,
    load: () => get("/runs", { ended }, signal),
    draw: ({ runs, more }, refresh) =>
      runs.length
        ? [liveRuns(runs.filter(isLive), refresh), endedRuns(runs.filter((run) => !isLive(run)), more, ended < MANY_ENDED && showMore)]
        : h(".card", empty("No sandboxes yet", howToStart())),
  });
  const lede = session.me.is_operator
    ? "Every sandbox on this state folder, from the API and from the command line."
    : "The sandboxes that belong to your key's owner.";
  const create = h("button.button.primary", { type: "button", onclick: openCreateDialog }, icon("plus"), "New sandbox");
  return [pageHead("Sandboxes", lede, create), list];
}

function liveRuns(runs, refresh) {
  const row = (run) => [...cells(run), isolationBadge(run), clock(run.started), h(".row.actions", controls(run, refresh, "small"))];
  const columns = ["Sandbox", "State", "Isolation", "Started", "Actions"];
  const body = runs.length ? table("Live sandboxes", columns, runs.map(row)) : empty("Nothing is running", howToStart());
  return panel("Live", h("span.hint", String(runs.length)), h(".runs", body));
}

function endedRuns(runs, more, showMore) {
  if (!runs.length) return null;
  const row = (run) => [...cells(run), isolation(run), clock(run.started), run.ended && clock(run.ended)];
  const older = showMore
    ? h("button.button.small", { type: "button", "data-key": "older", onclick: showMore }, "Show older")
    : h("span.hint", h("code", "stockade ps --all"), " lists the rest.");
  const list = table("Ended sandboxes", ["Sandbox", "State", "Isolation", "Started", "Ended"], runs.map(row));
  return panel("Ended", null, h(".runs", list), more && h(".card-foot", older));
}

function cells(run) {
  const about = run.owner ? `${run.template} · ${run.owner}` : commandLine(run.command);
  const name = h("a.name", { href: path`#/sandboxes/${run.id}` }, run.name);
  return [[name, h(".hint.mono.clipped", about)], stateBadge(run.state)];
}

function howToStart() {
  const fromShell = [", or run ", h("code", "stockade run -- COMMAND"), " on this machine"];
  return ["Create one here or through the API", session.me.is_operator && fromShell, "."];
}
