// The page's half of a terminal. The server emulates it, and sends rows of styled text.

import { fill, h } from "./dom.js";
import { encodeKey } from "./keys.js";

const MAX_HISTORY_ROWS = 3000;
// Escaped in the worst way, a piece still fits the server's limit for a message.
const PIECE_CHARACTERS = 4096;
const PROBE_CHARACTERS = 50;
// Narrowing cuts lines for good, so a size that the window only passes through is not sent.
const RESIZE_MS = 200;
const MIN_COLUMNS = 20;
const TOUCH_KEYS = [
  ["Esc", "\x1b"], ["Tab", "\t"], ["Ctrl C", "\x03"], ["Ctrl D", "\x04"],
  ["↑", "\x1b[A"], ["↓", "\x1b[B"], ["←", "\x1b[D"], ["→", "\x1b[C"],
];

export class Terminal {
  #history = h("div");
  #rows = h("div");
  #probe = h("span.terminal-probe", { "aria-hidden": true });
  #status = h("span", { role: "status" }, "Connecting…");
  #waiting = [];
  #modes = {};
  #size = "";
  #hasEnded = false;
  #input;
  #screen;
  #socket;
  #resizes;
  #settling;
  #onend;

  constructor({ path, token, label = "Terminal", onend = () => {} }) {
    this.#onend = onend;
    this.#input = h("textarea.terminal-input", {
      "aria-label": `${label}. Shift+Tab leaves it.`,
      autocapitalize: "off",
      autocomplete: "off",
      autocorrect: "off",
      spellcheck: "false",
      onkeydown: (event) => this.#press(event),
      // A phone's keyboard names no key, and an empty field has nothing to delete.
      onbeforeinput: ({ inputType, target }) => {
        if (inputType === "deleteContentBackward" && !target.value) this.type("\x7f");
      },
      oninput: (event) => event.isComposing || this.#sendTyped(),
      oncompositionend: () => this.#sendTyped(),
      onpaste: (event) => this.#paste(event),
    });
    this.#screen = h(
      ".terminal-screen",
      { tabindex: -1, onclick: () => getSelection().isCollapsed && this.focus() },
      this.#probe,
      this.#history,
      this.#rows,
    );
    // After a selection, Ctrl+C copies it, and typing goes on as before.
    this.#screen.addEventListener("keydown", ({ ctrlKey, metaKey, shiftKey, key }) => {
      if (!ctrlKey && !metaKey && !(shiftKey && key.length > 1)) this.focus();
    });
    const leave = h("span.terminal-help", h("kbd", "Shift"), "+", h("kbd", "Tab"), " leaves");
    const bar = h(".terminal-bar", this.#status, leave);
    this.element = h(".terminal", this.#screen, this.#input, this.#touchKeys(), bar);
    this.#resizes = new ResizeObserver(() => {
      clearTimeout(this.#settling);
      if (this.#size) this.#settling = setTimeout(() => this.#fit(), RESIZE_MS);
      else this.#fit();
    });
    this.#resizes.observe(this.#screen);
    this.#connect(path, token);
  }

  focus() {
    this.#input.focus({ preventScroll: true });
  }

  type(text) {
    const characters = [...text.toWellFormed()];
    for (let start = 0; start < characters.length; start += PIECE_CHARACTERS) {
      this.#send({ keys: characters.slice(start, start + PIECE_CHARACTERS).join("") });
    }
    this.#screen.scrollTop = this.#screen.scrollHeight;
  }

  close() {
    this.#hasEnded = true;
    this.#resizes.disconnect();
    // A browser reports an error for a socket that is closed before it opened.
    if (this.#socket.readyState !== WebSocket.CONNECTING) this.#socket.close();
  }

  #connect(path, token) {
    const url = new URL(path, location.href);
    url.protocol = url.protocol.replace("http", "ws");
    const bytes = [...new TextEncoder().encode(token ?? "")];
    const hex = bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("");
    this.#socket = new WebSocket(url, ["stockade.terminal", ...(hex ? [`token.${hex}`] : [])]);
    let reason = "The terminal could not be opened.";
    this.#socket.onopen = () => {
      if (this.#hasEnded) return this.#socket.close();
      reason = "The connection was lost.";
      fill(this.#status, "Connected");
      for (const message of this.#waiting.splice(0)) this.#send(message);
    };
    this.#socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      if ("ended" in message) this.#end(message.ended);
      else this.#draw(message);
    };
    this.#socket.onclose = () => this.#end(reason);
  }

  #send(message) {
    const state = this.#socket.readyState;
    if (state === WebSocket.CONNECTING) this.#waiting.push(message);
    else if (state === WebSocket.OPEN) this.#socket.send(JSON.stringify(message));
  }

  #end(reason) {
    if (this.#hasEnded) return;
    this.close();
    this.element.classList.add("ended");
    fill(this.#status, reason);
    this.#onend(reason);
  }

  #fit() {
    const probe = this.#probe.getBoundingClientRect();
    if (!probe.width) return;
    const cols = Math.floor(this.#rows.clientWidth / (probe.width / PROBE_CHARACTERS));
    const padding = 2 * parseFloat(getComputedStyle(this.#screen).paddingTop);
    const rows = Math.max(1, Math.floor((this.#screen.clientHeight - padding) / probe.height));
    if (cols < MIN_COLUMNS) return;
    if (this.#size !== `${rows}x${cols}`) this.#send({ resize: { rows, cols } });
    this.#size = `${rows}x${cols}`;
  }

  #draw({ scrolled, height, changed, ...modes }) {
    const [screen, history, rows] = [this.#screen, this.#history, this.#rows];
    const isAtEnd = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 24;
    this.#modes = modes;
    history.append(...scrolled.map((runs) => h("div", runs.map(styled))));
    for (let over = history.childElementCount - MAX_HISTORY_ROWS; over > 0; over--) {
      history.firstChild.remove();
    }
    while (rows.childElementCount > height) rows.lastChild.remove();
    while (rows.childElementCount < height) rows.append(h("div"));
    for (const [index, runs] of changed) fill(rows.children[index], runs.map(styled));
    if (isAtEnd) screen.scrollTop = screen.scrollHeight;
    this.#followCursor();
  }

  // An input method shows its text and its choices where the field is.
  #followCursor() {
    const cursor = this.#rows.querySelector(".cursor");
    if (!cursor) return;
    const top = Math.min(cursor.offsetTop - this.#screen.scrollTop, this.#screen.clientHeight - 20);
    Object.assign(this.#input.style, { left: `${cursor.offsetLeft}px`, top: `${top}px` });
  }

  #press(event) {
    if (this.#hasEnded) return;
    const pages = event.shiftKey && { PageUp: -1, PageDown: 1 }[event.key];
    const keys = encodeKey(event, this.#modes.application_cursor);
    if (pages) this.#screen.scrollBy(0, pages * this.#screen.clientHeight * 0.9);
    else if (keys !== null) this.type(keys);
    else return;
    event.preventDefault();
  }

  #sendTyped() {
    this.type(this.#input.value.replaceAll("\n", "\r"));
    this.#input.value = "";
  }

  #paste(event) {
    event.preventDefault();
    const lines = event.clipboardData.getData("text/plain").replace(/\r?\n/g, "\r");
    // An escape in the clipboard could end the brackets early, and so run what follows.
    const text = lines.replace(/[\0-\x08\x0b\x0c\x0e-\x1f\x7f]/g, "");
    this.type(this.#modes.bracketed_paste ? `\x1b[200~${text}\x1b[201~` : text);
  }

  #touchKeys() {
    const keepFocus = (event) => event.preventDefault();
    const key = ([name, keys]) =>
      h("button", { type: "button", onmousedown: keepFocus, onclick: () => this.type(keys) }, name);
    return h(".terminal-keys", TOUCH_KEYS.map(key));
  }
}

function styled({ text, fg, bg, marks = [] }) {
  if (fg === undefined && bg === undefined && !marks.length) return text;
  const span = h("span", { class: marks.join(" ") }, text);
  let [ink, paper] = [colour(fg), colour(bg)];
  if (marks.includes("inverse")) [ink, paper] = [paper ?? "var(--screen)", ink ?? "var(--glyph)"];
  Object.assign(span.style, { color: ink ?? "", backgroundColor: paper ?? "" });
  return span;
}

// xterm's palette: 16 named colours, a cube of 216, and 24 greys.
function colour(ink) {
  if (ink === undefined) return undefined;
  if (Array.isArray(ink)) return `rgb(${ink.join(" ")})`;
  if (ink < 16) return `var(--ansi-${ink})`;
  if (ink >= 232) return colour(Array(3).fill(8 + 10 * (ink - 232)));
  const steps = [36, 6, 1].map((place) => Math.floor((ink - 16) / place) % 6);
  return colour(steps.map((step) => step && 55 + 40 * step));
}
