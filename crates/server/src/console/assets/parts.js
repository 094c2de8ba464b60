// What the console's pages have in common.

import { fill, h } from "/web/dom.js";
import { empty, failure, icon, loading, notice, toast } from "/web/ui.js";

export const POLL_MS = 3000;

/**
 * An element that shows `draw(await load(), refresh)`, or why it cannot. It loads again on
 * `refresh()`, and with `isLive` also while the tab is in view.
 */
export function loaded({ signal, load, draw, isLive }) {
  const warning = h("div", { role: "status" });
  const content = h(".stack", loading());
  let [shown, latest, timer] = [null, 0, null];

  async function refresh() {
    clearTimeout(timer);
    const turn = ++latest;
    const outcome = await load().then((data) => ({ data }), (error) => ({ error }));
    if (signal.aborted || turn !== latest) return;
    const { data, error } = outcome;
    fill(warning, error && shown && notice("warn", h("strong", "This may be out of date. "), sentence(error.message)));
    if (error && !shown) return void fill(content, h(".card", error.status === 404 ? missing(error) : failure(error, refresh)));
    if (!error && JSON.stringify(data) !== shown) {
      shown = JSON.stringify(data);
      keepingPlace(content, () => fill(content, draw(data, refresh)));
    }
    if (isLive) poll();
  }

  function poll() {
    timer = setTimeout(() => signal.aborted || (document.hidden ? poll() : refresh()), POLL_MS);
  }

  refresh();
  return Object.assign(h(".stack", warning, content), { refresh });
}

// The rest of the server's message is a remedy for programs.
function missing(error) {
  return empty(sentence(error.message.split(". ")[0]), "It may have been removed, or belong to another owner.");
}

// Whatever has a `data-key` keeps the focus, or stays open, when it is drawn again.
function keepingPlace(node, redraw) {
  const keyOf = (element) => element.dataset.key ?? element.getAttribute("href");
  const focused = node.contains(document.activeElement) && keyOf(document.activeElement);
  const open = [...node.querySelectorAll("details[open] > [data-key]")].map(keyOf);
  redraw();
  const keyed = [...node.querySelectorAll("[data-key], a")];
  for (const summary of keyed) if (open.includes(keyOf(summary))) summary.parentNode.open = true;
  keyed.find((element) => focused && keyOf(element) === focused)?.focus({ preventScroll: true });
}

/** A button for work that takes a while and may fail. */
export function action({ label, sign, style, key, about, work }) {
  const button = h(
    "button.button",
    { type: "button", class: style, "data-key": key, "aria-label": about && `${label} ${about}` },
    sign && icon(sign),
    label,
  );
  button.addEventListener("click", async () => {
    // A button that is really disabled loses the focus.
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    await work().catch((error) => toast(sentence(error.message), "bad"));
    button.ariaDisabled = null;
  });
  return button;
}

export function pageHead(title, lede, ...actions) {
  return h(".page-head", h("div", h("h1", title), lede && h(".lede", lede)), h(".row", actions));
}

export function backLink(href, label) {
  return h("a.back", { href }, icon("arrow"), label);
}

/** A card with a heading, whose body reaches its edges. */
export function panel(title, aside, ...body) {
  return h("section.card.flush", h(".card-head", h("h2", title), aside), body);
}

/** Each is `[label, value, note]`. */
export function stats(...all) {
  const one = ([label, value, note]) =>
    h("div", h("dt.eyebrow", label), h("dd.stat", number(value)), note && h("dd.hint", note));
  return h("dl.card.flush.stats", all.map(one));
}

/** Pairs with no value are left out. */
export function facts(...pairs) {
  const given = pairs.filter(([, value]) => value || value === 0);
  return h("dl.facts", given.map(([label, value]) => [h("dt", label), h("dd", [value])]));
}

export function meter(share, label) {
  const level = h("span");
  level.style.width = `${100 * share}%`;
  return h(".meter", { role: "img", "aria-label": label }, level);
}

/** Buttons of which one is pressed. `options` maps each value to its label. */
export function choice(label, options, chosen, onchoose) {
  const button = ([value, text]) => {
    const onclick = ({ currentTarget }) => {
      for (const other of currentTarget.parentNode.children) other.ariaPressed = other === currentTarget;
      onchoose(value);
    };
    return h("button", { type: "button", "aria-pressed": value === chosen, onclick }, text);
  };
  return h(".choice", { role: "group", "aria-label": label }, Object.entries(options).map(button));
}

export function mono(text) {
  return h("span.mono", text);
}

export function number(value) {
  return typeof value === "number" ? value.toLocaleString("en") : value;
}

export function counted(count, noun, plural = `${noun}s`) {
  return `${number(count)} ${count === 1 ? noun : plural}`;
}

/** `timed_out` becomes "timed out". */
export function words(name) {
  return name.replace(/[_-]/g, " ");
}

export function dataType(name) {
  const types = { api_key: "API key", ssn: "SSN", iban: "IBAN", ip_address: "IP address" };
  return Object.hasOwn(types, name) ? types[name] : words(name);
}

export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

export function commandLine(command) {
  return command.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word}'`)).join(" ");
}

export function destination({ host, port }) {
  if (!host || !port || port === 80 || port === 443) return host ?? "";
  return host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
}
