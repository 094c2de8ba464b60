// A sandbox's policy in words, with the walls apart from the guardrails.

import { h } from "/web/dom.js";
import { layerBadge } from "/web/ui.js";
import { dataType, facts, number } from "./parts.js";

const ISOLATIONS = {
  vm: "A microVM with a kernel of its own.",
  namespace: "Linux namespaces, seccomp and Landlock. It shares the host's kernel.",
};
const WORKSPACES = {
  review: "Changes wait until you apply them.",
  direct: "Changes are written straight to the folder.",
  readonly: "Read-only.",
};
const ACTIONS = { redact: "Replaces", strip: "Removes", block: "Refuses", log: "Only logs" };

export function defences(run) {
  const { sandbox, network, secrets, scope, redact, injection, code_security, invisible_text, toxicity, guardian } = run.start.policy;
  const walls = facts(
    ["Isolation", [ISOLATIONS[run.isolation], run.isolation === "vm" && sandbox.emulate && " It may be emulated, without KVM."]],
    ["Network", reach(network, scope)],
    ["Narrowed to", network.only?.length > 0 && patterns(network.only)],
    ["Denied", network.deny.length > 0 && patterns(network.deny)],
    ["Not opened", network.passthrough.length > 0 && patterns(network.passthrough)],
    ["Vault", secrets.length ? secrets.map(brokered) : off("No key is brokered.")],
    ["Workspace", run.workspace && WORKSPACES[sandbox.workspace_mode ?? "review"]],
    ["Mounts", sandbox.mounts.length > 0 && sandbox.mounts.map(mounted)],
    ["Host ports", sandbox.host_ports.length > 0 && `It may reach ${sandbox.host_ports.join(", ")} on the host's loopback.`],
    ["Published", sandbox.publish.map(({ port }) => `port ${port}`).join(", ")],
    ["Limits", run.start.limits?.map(limit).join(", ")],
  );
  const guardrails = facts(
    ["Redaction", redact.types.length ? `${ACTIONS[redact.action]}: ${redact.types.map(dataType).join(", ")}.` : off("Off")],
    ["Injection", scanner(injection) ?? off("Off")],
    ["Dangerous code", scanner(code_security)],
    ["Invisible text", scanner(invisible_text)],
    ["Abuse", scanner(toxicity)],
    ["Guardian", guardian ? `Rules${guardian.judge ? " and a model" : ""} judge each action.` : off("Off")],
  );
  return h(
    ".grid.halves",
    group("wall", "Walls", "Deterministic. They hold whatever the agent tries.", walls),
    group("guardrail", "Guardrails", "Probabilistic. They catch accidents, and can be beaten.", guardrails),
  );
}

function group(kind, title, promise, body) {
  return h("section.card.stack", h("div", h(".row.spread", h("h2", title), layerBadge(kind)), h("p.hint", promise)), body);
}

function reach(network, scope) {
  const others = scope && "its scope";
  if (network.allow.some((rule) => /^\*(:|$)/.test(rule.match))) return "Open to every public address.";
  if (!network.allow.length) return others ? `Only ${others}.` : "No host is allowed.";
  return ["Only ", patterns(network.allow), others && ` and ${others}`];
}

function scanner(table) {
  return table && `${ACTIONS[table.action]} what it detects${table.judge ? ", with a model as judge" : ""}.`;
}

function brokered(secret) {
  return h("div", h("code", secret.env ?? secret.name), " goes only to ", patterns(secret.hosts));
}

function mounted({ source, writable }) {
  return h("div", h("code", source), writable ? " writable" : " read-only");
}

function patterns(rules) {
  return rules.map((rule) => [h("code", typeof rule === "string" ? rule : rule.match), " "]);
}

function limit({ limit, value }) {
  return ["memory", "disk"].includes(limit) ? `${number(Math.round(value / 2 ** 20))} MiB of ${limit}` : `${number(value)} ${limit}`;
}

function off(text) {
  return h("span.muted", text);
}
