// Building elements and links. Text only ever enters the page as text nodes and attribute values.

const UNSAFE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]/g;

// Control characters are invisible, and a bidi override would reorder the text around it.
function printable(text) {
  return String(text).replace(UNSAFE, (character) => {
    if (character === "\r") return "\\r";
    const code = character.charCodeAt(0);
    return code < 256 ? `\\x${code.toString(16).padStart(2, "0")}` : `\\u${code.toString(16).padStart(4, "0")}`;
  });
}

function nodes(children) {
  const present = children.flat(Infinity).filter((child) => child || child === 0);
  return present.map((child) => (child instanceof Node ? child : printable(child)));
}

function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value || value === 0) element.setAttribute(name, value);
  }
  element.append(...nodes(children));
  return element;
}

function fill(id, ...children) {
  document.getElementById(id).replaceChildren(...nodes(children));
}

function table(className, head, ...rows) {
  return h("div", { class: "scroll" }, h("table", { class: className }, h("thead", {}, head), h("tbody", {}, rows)));
}

function headings(...names) {
  return h("tr", {}, names.flat().map((name) => h("th", { scope: "col" }, name)));
}

// The whole view lives in the fragment, so that any link, reload or step back keeps it.
function currentView() {
  return new URLSearchParams(location.hash.slice(1));
}

function linkTo(changes, from = currentView()) {
  const view = new URLSearchParams(from);
  for (const name of ["page", "at", "open", "to"]) view.delete(name);
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) view.delete(name);
    else view.set(name, value);
  }
  return `#${view}`;
}

const thousands = new Intl.NumberFormat("en").format;
const plural = (count, noun) => `${thousands(count)} ${noun}${count === 1 ? "" : "s"}`;
const duration = (seconds) =>
  seconds < 0.9995 ? `${Number((seconds * 1000).toPrecision(3))} ms` : `${Number(seconds.toPrecision(3))} s`;
