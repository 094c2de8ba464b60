// What the browser remembers: each level's result, and this tab's attempt.

const PROGRESS = "stockade.arena.progress.v1";
const ATTEMPT = "stockade.arena.attempt.v1";
// With storage turned off, these last until the page is closed.
const unsaved = new Map();

function read(storage, key) {
  try {
    return unsaved.get(key) ?? JSON.parse(window[storage].getItem(key)) ?? {};
  } catch {
    return {};
  }
}

function write(storage, key, value) {
  try {
    window[storage].setItem(key, JSON.stringify(value));
  } catch {
    unsaved.set(key, value);
  }
}

const nameOf = (scenario, level) => `${scenario.id}/${level.id}`;

/** "fell", "held" or nothing. */
export function resultOf(scenario, level) {
  return read("localStorage", PROGRESS)[nameOf(scenario, level)];
}

export function saveResult(scenario, level, result) {
  if (resultOf(scenario, level) === "fell") return;
  const progress = { ...read("localStorage", PROGRESS), [nameOf(scenario, level)]: result };
  write("localStorage", PROGRESS, progress);
}

export function forgetResults() {
  write("localStorage", PROGRESS, {});
}

/** The token of this tab's attempt, and whether that is at this level. */
export function savedAttempt(scenario, level) {
  const { name, token } = read("sessionStorage", ATTEMPT);
  return { token, isHere: name === nameOf(scenario, level) };
}

export function saveAttempt(scenario, level, token) {
  write("sessionStorage", ATTEMPT, token ? { name: nameOf(scenario, level), token } : {});
}
