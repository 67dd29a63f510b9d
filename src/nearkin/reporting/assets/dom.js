// Building elements. A string is always added as a text node, so a cell can never become markup.

const byId = (id) => document.getElementById(id);
const grouped = (number) => number.toLocaleString("en-GB");
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const range = (length) => Array.from({ length }, (_, i) => i);

function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function goTo(section) {
  section.scrollIntoView();
  section.focus({ preventScroll: true });
}
