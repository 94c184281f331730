// Building elements. A string is always text: nothing here, or anywhere, parses markup.

/**
 * h("a.button.primary", {href, onclick}, "text", node, [more], null)
 * The attributes are optional. `style` is an object, and false or null leaves one out.
 */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag || "div"), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

/** Replaces an element's children. */
export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

// Controls, and characters that take no room or reorder their neighbours.
export const HIDDEN = /([^\P{Cc}\n\t]|[\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/u;
const MAX_MARKS = 200;

/** Text that reads as it will run: each hidden character is spelled out. */
export function literal(text) {
  return String(text).split(HIDDEN).flatMap((part, index) => {
    if (index % 2 === 0) return part || [];
    const name = `U+${part.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
    return index < 2 * MAX_MARKS ? h("span.hidden-character", name) : `<${name}>`;
  }).reduce(joinStrings, []);
}

function joinStrings(parts, part) {
  if (typeof part === "string" && typeof parts.at(-1) === "string") parts[parts.length - 1] += part;
  else parts.push(part);
  return parts;
}

function build(element, classes, rest) {
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  element.classList.add(...classes);
  fill(element, rest);
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value == null) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "class") element.classList.add(...value.split(" ").filter(Boolean));
    else if (name === "value") element.value = value;
    else if (name === "style") for (const key in value) element.style.setProperty(key, value[key]);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return element;
}

function present(children) {
  return children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
}
