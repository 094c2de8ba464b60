// How a run is shown and controlled, be it a sandbox or an engagement.

import { h } from "/web/dom.js";
import { badge, confirmDialog, layerBadge, toast } from "/web/ui.js";
import { api, path, session } from "./api.js";
import { action } from "./parts.js";

const TONES = { running: "good", paused: "warn", frozen: "warn", suspended: "warn", crashed: "bad" };

export function stateBadge(state) {
  return badge([h("span.dot", { class: state }), state], TONES[state]);
}

export function isolation(run) {
  return run.isolation === "vm" ? "microVM" : run.isolation;
}

export function isolationBadge(run) {
  return layerBadge("wall", isolation(run));
}

export function isLive(run) {
  return !["ended", "crashed"].includes(run.state);
}

/** What the audit and workspace routes know it by. Only the operator may give them a run's id. */
export function handle(run) {
  return session.me.is_operator ? run.id : run.name;
}

export function controls(run, refresh, style = "") {
  if (!isLive(run)) return [];
  const ask = async (method, route, result) => {
    await api(method, route).finally(refresh);
    toast(`${run.name} ${result}.`, "good");
  };
  const about = run.name;
  const [label, sign, verb, result] =
    run.state === "paused" ? ["Resume", "play", "resume", "is running"] : ["Pause", "pause", "pause", "is paused"];
  const toggle = () => ask("POST", path`/runs/${run.id}/${verb}`, result);
  const kill = async () => {
    const body = "Its processes end at once. Its log stays, and so do changes that wait for review.";
    if (await confirmDialog({ title: `Kill ${run.name}?`, body, action: "Kill", danger: true })) {
      await ask("DELETE", path`/runs/${run.id}`, "has ended");
    }
  };
  return [
    run.state !== "suspended" && action({ label, sign, style, about, key: `toggle ${run.id}`, work: toggle }),
    action({ label: "Kill", sign: "cross", style: `${style} danger`, about, key: `kill ${run.id}`, work: kill }),
  ];
}
