// Engagements: why one is paused, what its agents do, and what they have covered.

import { h } from "/web/dom.js";
import { badge, clock, empty, icon, notice, table } from "/web/ui.js";
import { get, path } from "./api.js";
import { backLink, counted, loaded, meter, mono, pageHead, panel, sentence, stats, words } from "./parts.js";
import { controls, isLive, stateBadge } from "./runs.js";

const MAX_ROWS = 300;
const REASONS = {
  "target-unhealthy": "The target is unhealthy",
  "site-unavailable": "The site is unavailable",
  "account-locked": "An account is locked",
  "captcha-blocked": "A CAPTCHA is in the way",
  "waf-blocked": "A web application firewall is blocking",
  "rate-limited": "The target is limiting the rate",
  "auth-failed": "Logging in fails",
  "outside-hours": "It is outside the approved hours",
  operator: "The operator paused it",
};
const SEVERITIES = { critical: "bad", high: "bad", medium: "warn", low: "info" };

export function engagementsPage({ signal, parts: [id] }) {
  if (id) return [backLink("#/engagements", "Engagements"), loaded({ signal, isLive: true, load: () => loadOne(id, signal), draw: engagement })];
  const load = async () => {
    const { runs } = await get("/runs", { engagements: true }, signal);
    return Promise.all(runs.map((run) => (isLive(run) ? get(path`/runs/${run.id}`, {}, signal) : run)));
  };
  const lede = "Several agents under one scope, paused together when the target suffers.";
  return [pageHead("Engagements", lede), loaded({ signal, isLive: true, load, draw: list })];
}

async function loadOne(id, signal) {
  const run = await get(path`/runs/${id}`, {}, signal);
  const [map, { engagements }] = await Promise.all([get(path`/engagements/${run.name}/worldview`, {}, signal), get("/engagements", {}, signal)]);
  // Only the process that started an engagement has its output, and its agents once it is over.
  const hosted = engagements.find((it) => it.id === run.id);
  const output = hosted && (await get(path`/engagements/${run.name}/output`, {}, signal));
  return { run, map, status: run.engagement ?? hosted, lines: output?.lines };
}

function list(runs, refresh) {
  const how = ["Start one with ", h("code", "stockade engage FILE"), " or through the API."];
  if (!runs.length) return h(".card", empty("No engagements yet", how));
  const row = (run) => [
    h("a.name", { href: path`#/engagements/${run.id}` }, run.name),
    stateBadge(run.state),
    run.engagement?.pauses.map(reason).join("; "),
    clock(run.started),
    h(".row.actions", controls(run, refresh, "small")),
  ];
  return h(".card.flush", table("Engagements", ["Engagement", "State", "Why it is paused", "Started", "Actions"], runs.map(row)));
}

function engagement({ run, map, status, lines }, refresh) {
  const covered = map.coverage.filter((row) => row.covered).length;
  const share = `${covered} of ${map.coverage.length}`;
  const when = ["Started ", clock(run.started), run.ended && [`, ${words(run.end?.outcome ?? "ended")} `, clock(run.ended)]];
  const log = h("a.button", { href: path`#/timeline?sandbox=${run.id}` }, icon("list"), "Its log");
  return [
    pageHead(h("span.row.title", run.name, stateBadge(run.state)), when, log, controls(run, refresh)),
    status?.pauses.map(pause),
    status?.problems.map((problem) => notice("bad", sentence(problem))),
    stats(
      ["Endpoints covered", share, meter(covered / (map.coverage.length || 1), `${share} endpoints are covered`)],
      ["Findings", map.findings.length, "backed by requests on record"],
      ["Claims rejected", map.rejected.length, "kept from the other agents"],
    ),
    panel("Coverage map", h("span.hint", "Across every run of this name"), coverage(map.coverage)),
    claims("Findings", map.findings, ["Severity", "Summary"], ({ claim }) => [badge(claim.severity ?? "unrated", SEVERITIES[claim.severity]), claim.summary]),
    status && agents(status.agents),
    claims("Rejected claims", map.rejected, ["Rule", "Why"], ({ rejected }) => [badge(words(rejected.rule)), rejected.reason]),
    lines?.length > 0 &&
      h("details.card", h("summary", { "data-key": "output" }, "What the agents printed"), h("pre.code", lines.map((it) => `${it.agent} | ${it.text}`).join("\n"))),
  ];
}

function reason(pause) {
  return REASONS[pause.reason] ?? sentence(words(pause.reason));
}

function pause(held) {
  const until = held.needs_operator
    ? "It waits for you to resume it."
    : held.resumes_after
      ? ["It resumes by itself, no sooner than ", clock(held.resumes_after), "."]
      : "It resumes by itself, and cannot be resumed sooner.";
  const cause = [held.host && [mono(held.host), ": "], `${held.detail}. Since `, clock(held.since), ". ", until];
  return h(".notice.answer.warn", icon("pause"), h("div", h("h2", reason(held)), h("p.small", cause)), h("span.hint.mono", held.reason));
}

function coverage(rows) {
  if (!rows.length) return empty("No endpoints yet", "They appear as agents report them, or when the engagement's file declares them.");
  const tile = (row) => {
    const [state, sign, label] = row.findings
      ? ["flawed", "flag", counted(row.findings, "finding")]
      : row.covered ? ["covered", "check", "Covered"] : ["untested", null, "Not tested"];
    const about = [[...row.topics].join(", "), row.agents.length && `by ${row.agents.join(", ")}`, !row.declared && "(discovered)"];
    return h("li", { class: state }, h(".mono", h("b", row.method), " ", row.path), h(".tile-state", sign && icon(sign), label), h(".hint", about.filter(Boolean).join(" ")));
  };
  const host = ([name, all]) => h(".stack", h("h3.mono", name), h("ul.tiles", all.map(tile)));
  return [h(".stack.inset", [...Map.groupBy(rows.slice(0, MAX_ROWS), (row) => row.host)].map(host)), overflow(rows)];
}

function claims(title, entries, [first, last], cells) {
  if (!entries.length) return null;
  const row = (entry) => {
    const [verdict, text] = cells(entry);
    const { method, host, path } = entry.endpoint ?? {};
    return [verdict, entry.claim.topic ?? entry.claim.kind, host && mono(`${method} ${host}${path}`), entry.agent, h("span.prose", text)];
  };
  return panel(title, null, table(title, [first, "Topic", "Endpoint", "Agent", last], entries.slice(0, MAX_ROWS).map(row)), overflow(entries));
}

function agents(all) {
  const row = (agent) => [
    agent.runs_started && !agent.error ? h("a.name", { href: path`#/sandboxes/${agent.sandbox}` }, agent.name) : agent.name,
    stateBadge(agent.state),
    `${agent.runs_started} of ${agent.runs}${agent.runs_failed ? `, ${agent.runs_failed} failed` : ""}`,
    agent.error ?? (agent.exit_status === null ? null : `exited with status ${agent.exit_status}`),
  ];
  return panel("Agents", null, table("Agents", ["Agent", "State", "Runs started", "Last run"], all.map(row)));
}

function overflow(rows) {
  return rows.length > MAX_ROWS && h(".card-foot.hint", `${rows.length - MAX_ROWS} more are in `, h("code", "stockade worldview"));
}
