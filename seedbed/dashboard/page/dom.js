// Builds and updates elements. Whatever a run says goes in as text, never as markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The page is renewed all the time. Leaving what is unchanged keeps a selection, and costs no paint.
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

const built = new WeakMap();

// Gives `target` the children that `build` makes of `data`, if that has changed.
export function fill(target, data, build) {
  const text = JSON.stringify(data);
  if (built.get(target) !== text) target.replaceChildren(...build(data));
  built.set(target, text);
}

// Shows `flags` and `commands` between backquotes as code.
export function setProse(target, text) {
  fill(target, text, () =>
    text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part)));
}

export function tinted(target, colour) {
  target.style.setProperty("--tone", colour);
  return target;
}

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export function figure(value) {
  if (value === null || value === undefined) return "–";
  const size = Math.abs(value);
  if (size >= 1e15 || (size && size < 1e-4)) return value.toExponential(2);
  return (size >= 1e8 ? COMPACT : size >= 100 ? WHOLE : SHORT).format(value);
}

export const count = (value) => (value >= 1e6 && value < 1e15 ? COMPACT.format(value) : figure(value));

export const plural = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;

export function clock(seconds) {
  if (seconds === null || seconds === undefined) return "–";
  const part = (unit, most) => Math.floor(seconds / unit) % most;
  const two = (number) => String(number).padStart(2, "0");
  if (seconds >= 86400) return `${figure(part(86400, Infinity))}d ${part(3600, 24)}h`;
  return `${part(3600, 24)}:${two(part(60, 60))}:${two(part(1, 60))}`;
}
