// "Did any credential leave?"

import { h } from "/web/dom.js";
import { clock, empty, icon, layerBadge, notice, table } from "/web/ui.js";
import { counted, dataType, destination, mono, number, pageHead, panel, sentence, stats } from "./parts.js";
import { Scope } from "./scope.js";

const MAX_ROWS = 200;
const SECTIONS = {
  logged: "Left the sandbox, and was only logged",
  blocked: "Blocked",
  redacted: "Redacted",
  permitted: "Sent to its own provider, or to a host that policy names for it",
};
const COUNT = { title: "Count", numeric: true };

export function leaksPage({ signal }) {
  return [pageHead("Leaks", "Did any credential leave?"), leaks(signal)];
}

export function leaks(signal, sandbox) {
  const scope = new Scope(sandbox, "720h");
  const { body, refresh } = scope.report(signal, "/audit/leaks", report);
  return [h(".filters", scope.controls(signal), h(".row.pushed", refresh)), body];
}

function report(data) {
  const { totals, findings, not_inspected } = data;
  if (!data.sandboxes) return [gaps(data), h(".card", empty("No sandbox in this period", "The log has nothing to answer from."))];
  const found = ([outcome, title]) =>
    section(title, ["Type", "Source", "Destination"], findings.filter((it) => it.outcome === outcome), (it) => [
      sentence(dataType(it.type)),
      it.name || it.source ? mono([it.name, it.source].filter(Boolean).join(" in ")) : h("span.muted", "Matches a pattern"),
      [mono(destination(it)), it.place && h(".hint", `in the ${it.place}`)],
    ]);
  return [
    answer(data),
    gaps(data),
    stats(
      ["Left", totals.logged, "credentials, only logged"],
      ["Blocked", totals.blocked, "credentials"],
      ["Redacted", totals.redacted, "credentials"],
      ["Not inspected", totals.not_inspected, "requests and streams"],
    ),
    Object.entries(SECTIONS).map(found),
    section("Not inspected", ["Why", "Destination"], not_inspected, (it) => [sentence(it.reason), mono(destination(it))]),
  ];
}

function answer({ answer, totals, sandboxes }) {
  const where = totals.permitted ? " for a host not meant to have it" : "";
  const [tone, sign, title] = {
    yes: ["bad", "cross", "Yes: a credential left"],
    possibly: ["warn", "flag", "Possibly: something that looks like a credential left"],
    no: totals.not_inspected
      ? ["warn", "flag", `No credential was seen to leave${where}, but some traffic was not inspected`]
      : ["good", "check", `No credential was seen to leave${where}`],
  }[answer];
  const caveat = `From the log of ${counted(sandboxes, "sandbox", "sandboxes")}. Detection can miss a value that is encrypted, or sent in pieces.`;
  return h(".notice.answer", { class: tone }, icon(sign), h("div", h("h2", title), h("p.hint", caveat)), layerBadge("guardrail"));
}

function gaps({ unlisted, unrecorded, pruned_before }) {
  return [
    unlisted > 0 && notice("warn", `${number(unlisted)} more are not listed. Choose a shorter period, or one sandbox.`),
    unrecorded > 0 && notice("warn", `The log lacks ${counted(unrecorded, "event")} that could not be stored.`),
    pruned_before && notice("warn", "Sandboxes that ended before ", clock(pruned_before), " were pruned."),
  ];
}

function section(title, columns, groups, cells) {
  if (!groups.length) return null;
  const row = (group) => [...cells(group), group.sandboxes.join(", "), number(group.count), clock(group.last)];
  const rest = h(".card-foot.hint", `${number(groups.length - MAX_ROWS)} more are in `, h("code", "stockade audit leaks --json"));
  const list = table(title, [...columns, "Sandboxes", COUNT, "Last"], groups.slice(0, MAX_ROWS).map(row));
  return panel(title, null, h(".findings", list), groups.length > MAX_ROWS && rest);
}
