// The only way that pages are built. A string always becomes a text node.

/** `h("a.button.primary", {href, onclick}, ...children)`. The attributes may be left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag || "div"), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

/** Replaces the children of `node`. */
export function fill(node, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (!isAbsent(child)) fragment.append(child);
  }
  node.replaceChildren(fragment);
  return node;
}

function build(node, classes, rest) {
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  // First, because a select takes a value only once it has its options.
  fill(node, rest);
  for (const [name, value] of Object.entries(attributes)) set(node, name, value);
  node.classList.add(...classes);
  if (!node.classList.length) node.removeAttribute("class");
  return node;
}

function set(node, name, value) {
  // For these, "false" is a state of its own.
  const isState = name.startsWith("aria-") && name !== "aria-current";
  if (isState && typeof value === "boolean") node.setAttribute(name, value);
  else if (isAbsent(value)) return;
  else if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
  else if (name === "value" && "value" in node) node.value = value;
  else node.setAttribute(name, value === true ? "" : value);
}

function isAbsent(value) {
  return value === null || value === undefined || value === false;
}
