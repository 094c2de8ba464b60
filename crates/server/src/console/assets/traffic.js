// Traffic by host and verdict. Each verdict has a pattern as well as a colour.

import { h } from "/web/dom.js";
import { clock, empty, table } from "/web/ui.js";
import { choice, counted, number, pageHead, panel, stats } from "./parts.js";
import { Scope } from "./scope.js";

const VERDICTS = { allow: "Allowed", redact: "Redacted", flag: "Flagged", deny: "Refused" };
const NAMES = Object.keys(VERDICTS);
const CHARTED_HOSTS = 20;
const MIN_COLUMNS = 30;
const UNITS = [[86400, "day"], [3600, "hour"], [60, "minute"], [1, "second"]];

export function trafficPage({ signal }) {
  return [pageHead("Traffic", "Where the agents tried to go, by host and verdict."), traffic(signal)];
}

export function traffic(signal, sandbox) {
  const scope = new Scope(sandbox, "24h");
  let form = "chart";
  const { body, refresh } = scope.report(signal, "/audit/traffic", (data) => report(data, form, scope));
  const forms = choice("Form", { chart: "Chart", table: "Table" }, form, (chosen) => {
    form = chosen;
    scope.onchange();
  });
  return [h(".filters", scope.controls(signal), h(".row.pushed", forms, refresh)), body];
}

function report(data, form, scope) {
  if (!total(data.totals)) return h(".card", empty("No traffic in this period", "No sandbox made a request, and none was refused."));
  const [size, unit] = UNITS.find(([size]) => data.period_seconds >= size);
  const each = `for each ${data.period_seconds === size ? unit : counted(data.period_seconds / size, unit)}`;
  const hostLink = (host) => {
    const search = new URLSearchParams({ contains: host, sandbox: scope.query().sandbox ?? "", period: scope.get("period") });
    return h("a.mono", { href: `#/timeline?${search}`, title: host }, host);
  };
  const isChart = form === "chart";
  const hosts = hostRows(data, isChart ? CHARTED_HOSTS : Infinity, hostLink);
  const periods = data.periods.map((period) => ({ ...period, label: clock(period.start) }));
  return [
    stats(...NAMES.map((name) => [[swatch(name), VERDICTS[name]], data.totals[name]])),
    panel("By host", null, isChart ? bars(hosts) : figures("Host", hosts)),
    panel("Over time", h("span.hint", `${isChart ? "A column" : "A row"} ${each}`), isChart ? columns(data) : figures("From", periods)),
    h("p.hint", "Requests, raw connections and refused lookups are counted. A request that was redacted or flagged, and then sent, counts as allowed too."),
  ];
}

function hostRows({ hosts, other_hosts }, limit, link) {
  const rest = [other_hosts, ...hosts.slice(limit)];
  const others = Object.fromEntries(NAMES.map((name) => [name, rest.reduce((sum, it) => sum + it[name], 0)]));
  const rows = hosts.slice(0, limit).map((row) => ({ ...row, label: link(row.host) }));
  return total(others) ? [...rows, { ...others, label: h("span.muted", "Other hosts") }] : rows;
}

function bars(rows) {
  const most = Math.max(...rows.map(total));
  const bar = (row) => h("li", h(".clipped", row.label), h("div", stack(row, most, "width")), h("span.hint", describe(row)));
  return h("ul.bars", rows.map(bar));
}

function columns({ periods, period_seconds }) {
  const step = period_seconds * 1000;
  const at = new Map(periods.map((period) => [Date.parse(period.start), period]));
  const last = Math.max(...at.keys());
  const first = Math.min(...at.keys(), last - (MIN_COLUMNS - 1) * step);
  const most = Math.max(...periods.map(total));
  const time = (moment) => clock(new Date(moment).toISOString());
  const column = (_, index) => {
    const period = at.get(first + index * step);
    return h("div", { title: period && `${clock(period.start).textContent}: ${describe(period)}` }, period && stack(period, most, "height"));
  };
  const label = `Traffic over time, at most ${number(most)} in one column. The table has the figures.`;
  return h(
    "figure.over-time",
    h(".scale.hint", { "aria-hidden": true }, h("span", number(most)), h("span", "0")),
    h(".columns", { role: "img", "aria-label": label }, Array.from({ length: (last - first) / step + 1 }, column)),
    h(".row.spread.hint", time(first), time(last + step)),
  );
}

function stack(counts, most, side) {
  const part = (name) => {
    const span = swatch(name);
    span.style.flexGrow = counts[name];
    return span;
  };
  const whole = h(".parts", NAMES.filter((name) => counts[name]).map(part));
  whole.style[side] = `${(100 * total(counts)) / most}%`;
  return whole;
}

function figures(title, rows) {
  const heads = [title, ...NAMES.map((name) => ({ title: VERDICTS[name], numeric: true }))];
  return table(`Traffic, by ${title === "Host" ? "host" : "time"}`, heads, rows.map((row) => [row.label, ...NAMES.map((name) => number(row[name]))]));
}

function swatch(name) {
  return h("span.swatch", { class: name });
}

function describe(counts) {
  return NAMES.filter((name) => counts[name]).map((name) => `${number(counts[name])} ${VERDICTS[name].toLowerCase()}`).join(", ");
}

function total(counts) {
  return NAMES.reduce((sum, name) => sum + counts[name], 0);
}
