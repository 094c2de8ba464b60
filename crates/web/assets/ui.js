// The parts that every page is made of.

import { fill, h, svg } from "./dom.js";

const TOAST_MS = 6000;
// Strokes on a grid of 16 by 16.
const ICONS = {
  arrow: "M3 8h10M9 4l4 4-4 4",
  box: "M8 1.5 14 4.7v6.6L8 14.5 2 11.3V4.7zM2 4.7 8 8l6-3.3M8 8v6.5",
  chart: "M2 2v12h12M5 5h8M5 8h4M5 11h6",
  check: "m3 8.5 3.2 3.2L13 4.5",
  cross: "m4 4 8 8M12 4l-8 8",
  diff: "M3.5 1.5h6l3 3v10h-9zM8 4.5v4M6 6.5h4M6 11.5h4",
  drop: "M8 1.8c2.5 3 4.3 5.3 4.3 8a4.3 4.3 0 0 1-8.6 0c0-2.7 1.8-5 4.3-8z",
  flag: "M4 14.5V2M4 2.5h8.5l-2 3 2 3H4",
  guardrail: "M1.5 5.5h13M1.5 9h13M4.5 3.5v10M11.5 3.5v10",
  key: "M5 13.5a3 3 0 1 0 0-6 3 3 0 0 0 0 6zM7.2 8.3l6-6M11 4.5l2 2",
  list: "M6 4h8M6 8h8M6 12h8M2.5 4h.5M2.5 8h.5M2.5 12h.5",
  mask: "M2 5h12v6H2zM5 8h.1M8 8h.1M11 8h.1",
  moon: "M13.5 9.5A6 6 0 0 1 6.5 2.5a6 6 0 1 0 7 7z",
  pause: "M5.5 3v10M10.5 3v10",
  play: "M4.5 2.8v10.4L13 8z",
  plus: "M8 3v10M3 8h10",
  report: "M3 1.5h10v13H3zM5.7 11.5v-2M8 11.5v-6M10.3 11.5v-4",
  sun: "M8 11a3 3 0 1 0 0-6 3 3 0 0 0 0 6zM8 1v1M8 14v1M1 8h1M14 8h1M3 3l.8.8M12.2 12.2l.8.8M3 13l.8-.8M12.2 3.8 13 3",
  target: "M8 14a6 6 0 1 0 0-12 6 6 0 0 0 0 12zM8 10.5a2.5 2.5 0 1 0 0-5 2.5 2.5 0 0 0 0 5z",
  terminal: "M1.5 2.5h13v11h-13zM4.5 6l2 2-2 2M8.5 10.5h3",
  wall: "M1.5 3h13v10h-13zM1.5 8h13M8 3v5M5 8v5M11 8v5",
};
const VERDICTS = {
  allow: ["good", "check"],
  deny: ["bad", "cross"],
  redact: ["info", "mask"],
  flag: ["warn", "flag"],
};
const LAYERS = {
  wall: "A wall is deterministic: it holds whatever the agent tries.",
  guardrail: "A guardrail is probabilistic: it can be beaten.",
};

export function icon(name) {
  const outline = svg("path", { d: ICONS[name] });
  return svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, outline);
}

export function brand(product, href) {
  const mark = h("img", { src: "/web/icon.svg", alt: "", width: 26, height: 26 });
  return h("a.brand", { href }, mark, h("b", "Stockade"), " ", h("span", product));
}

export function themeToggle() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : system.matches);
  const button = h("button.button.quiet.square", { type: "button" });
  const draw = () => {
    button.title = button.ariaLabel = `Switch to the ${isDark() ? "light" : "dark"} theme`;
    fill(button, icon(isDark() ? "sun" : "moon"));
  };
  button.addEventListener("click", () => {
    root.dataset.theme = isDark() ? "light" : "dark";
    draw();
    try {
      localStorage.setItem("stockade.theme", root.dataset.theme);
    } catch {
      // With storage turned off, the choice lasts until the page is closed.
    }
  });
  system.addEventListener("change", draw);
  draw();
  return button;
}

/** `tone` is good, bad, warn, info or nothing. */
export function badge(text, tone) {
  return h("span.badge", { class: tone }, text);
}

/** `kind` is wall or guardrail. */
export function layerBadge(kind, label = kind) {
  return h("span.badge", { class: kind, title: LAYERS[kind] }, icon(kind), label);
}

export function verdictBadge(verdict) {
  const [tone, sign] = VERDICTS[verdict] ?? [];
  return badge([sign && icon(sign), verdict], tone);
}

export function notice(tone, ...body) {
  return h(".notice", { class: tone }, body);
}

export function empty(title, ...body) {
  return h(".state", h("p.state-title", title), h(".state-body", body));
}

export function loading(text = "Loading…") {
  return h(".state.loading", { role: "status" }, text);
}

export function failure(error, retry) {
  const message = String(error.message ?? error);
  return h(
    ".state.failed",
    { role: "alert" },
    h("p.state-title", "That did not work"),
    h(".state-body", message.charAt(0).toUpperCase() + message.slice(1)),
    retry && h("button.button", { type: "button", onclick: retry }, "Try again"),
  );
}

/** A column is its title, or `{title, numeric}`. On a narrow screen each row becomes a block. */
export function table(caption, columns, rows) {
  const heads = columns.map((column) => (column.title === undefined ? { title: column } : column));
  const align = (head) => head.numeric && "numeric";
  const cell = (content, index) =>
    h("td", { class: align(heads[index]), "data-label": heads[index].title }, h("div", [content]));
  return h(
    "table.table",
    h("caption.visually-hidden", caption),
    h("thead", h("tr", heads.map((it) => h("th", { scope: "col", class: align(it) }, it.title)))),
    h("tbody", rows.map((row) => h("tr", row.map(cell)))),
  );
}

/** The local time, with the date unless it is today. */
export function clock(text) {
  const time = new Date(text);
  const isToday = time.toDateString() === new Date().toDateString();
  const day = isToday ? "" : `${time.toLocaleDateString([], { month: "short", day: "numeric" })} `;
  const hour = time.toLocaleTimeString([], { hourCycle: "h23" });
  return h("time", { datetime: text, title: text }, day + hour);
}

export function toast(text, tone) {
  const shelf =
    document.querySelector(".toasts") ?? document.body.appendChild(h(".toasts", { role: "status" }));
  const note = shelf.appendChild(notice(tone, text));
  setTimeout(() => note.remove(), TOAST_MS);
}

/** Opens a modal dialog, which is removed when it closes. */
export function openDialog(title, ...body) {
  const dialog = h("dialog.card.stack", { "aria-label": title }, h("h2", title), body);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Resolves to whether the person agreed. */
export function confirmDialog({ title, body, action, danger }) {
  const choice = (label, style, answer) =>
    h("button.button", { type: "button", class: style, onclick: () => dialog.close(answer) }, label);
  const dialog = openDialog(
    title,
    h(".muted", body),
    h(".row.end", choice("Cancel", null, ""), choice(action, danger ? "danger" : "primary", "yes")),
  );
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"));
  });
}
