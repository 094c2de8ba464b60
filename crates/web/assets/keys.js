// What xterm sends for a key.

const CURSOR = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D", End: "F", Home: "H" };
const FIRST_FUNCTIONS = { F1: "P", F2: "Q", F3: "R", F4: "S" };
const NUMBERED = {
  Insert: 2, Delete: 3, PageUp: 5, PageDown: 6,
  F5: 15, F6: 17, F7: 18, F8: 19, F9: 20, F10: 21,
};
const SINGLE = { Enter: "\r", Backspace: "\x7f", Tab: "\t", Escape: "\x1b" };

/** `null` leaves the key to the browser: ordinary text, and the browser's own shortcuts. */
export function encodeKey(event, applicationCursor) {
  const { key, shiftKey, altKey, ctrlKey } = event;
  if (event.metaKey || event.isComposing || event.getModifierState("AltGraph")) return null;
  if (shiftKey && ["Tab", "Insert"].includes(key)) return null;

  const modifiers = 1 + shiftKey + 2 * altKey + 4 * ctrlKey;
  const letter = CURSOR[key] ?? FIRST_FUNCTIONS[key];
  if (letter && modifiers > 1) return `\x1b[1;${modifiers}${letter}`;
  if (letter) return (applicationCursor || key in FIRST_FUNCTIONS ? "\x1bO" : "\x1b[") + letter;
  if (key in NUMBERED) return `\x1b[${NUMBERED[key]}${modifiers > 1 ? `;${modifiers}` : ""}~`;

  const meta = altKey ? "\x1b" : "";
  if (key in SINGLE) return meta + SINGLE[key];
  if (ctrlKey) return altKey ? null : control(key, shiftKey);
  // On a Mac, Option types other characters, and those arrive as text.
  return altKey && /^[a-z0-9.]$/i.test(key) ? meta + key : null;
}

function control(key, shiftKey) {
  if (key === " ") return "\0";
  const isBrowsers = key === "v" || (shiftKey && /[a-z]/i.test(key));
  if (isBrowsers || !/^[a-z@[\\\]^_]$/i.test(key)) return null;
  return String.fromCharCode(key.charCodeAt(0) & 0x1f);
}
