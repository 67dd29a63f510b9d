// Finding a mapped row by its label or number.

const MAX_MATCHES = 30;
const MAX_HINTS = 2;
// What Unicode does not take apart into a plain letter and its marks.
const PLAIN = {
  ł: "l", ø: "o", đ: "d", ð: "d", ħ: "h", ı: "i", ß: "ss", æ: "ae", œ: "oe", þ: "th",
  "’": "'", "‘": "'", ʼ: "'", "“": '"', "”": '"', "–": "-", "—": "-", "‐": "-",
};

function folded(text) {
  const letters = [...text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().trim()];
  return letters.map((letter) => PLAIN[letter] ?? letter).join("");
}
const foldedLabels = mappedRows.map((row) => folded(labelOf(row)));

/** Whole labels first, then the row of that number, then labels that hold every word. */
function findRows(query) {
  const words = query.split(/\s+/);
  const number = query.replace(/^(row)?\s*#?\s*/, "").replaceAll(",", "");
  const rank = (row) => {
    const label = foldedLabels[row];
    if (label === query) return 1;
    if (String(numberOf(row)) === number) return 2;
    if (label.startsWith(query)) return 3;
    return words.every((word) => label.includes(word)) ? 4 : 0;
  };
  return mappedRows.filter(rank).sort((a, b) => rank(a) - rank(b) || numberOf(a) - numberOf(b));
}

/** The cells that best tell a row from the other matches with its label. */
function hintFor(row, matches) {
  const alike = matches.filter((other) => labelOf(row) && labelOf(other) === labelOf(row));
  const variety = (column) => new Set(alike.map((other) => column.codes[other])).size;
  const telling = data.columns.filter((column) => variety(column) > 1);
  return telling
    .sort((a, b) => variety(b) - variety(a))
    .slice(0, MAX_HINTS)
    .map((column) => `${column.name} ${cellOf(column, row) ?? "missing"}`)
    .join(", ");
}

function searchNote(nFound) {
  const notes = [];
  if (!nFound) notes.push("No row matches.");
  if (nFound > MAX_MATCHES) notes.push(`The first ${MAX_MATCHES} of ${grouped(nFound)}.`);
  if (data.nMapped < data.nRows) {
    notes.push(`Only the ${grouped(data.nMapped)} rows on the map are searched.`);
  }
  return notes.join(" ");
}

function setUpSearch(choose) {
  const [input, results, list] = ["search", "search-results", "matches"].map(byId);
  let matches = [];
  let active = 0;

  function setOpen(isOpen) {
    results.hidden = !isOpen;
    input.setAttribute("aria-expanded", isOpen);
    if (!isOpen || !matches.length) input.removeAttribute("aria-activedescendant");
  }
  function activate(index) {
    if (!matches.length) return;
    active = (index + matches.length) % matches.length;
    [...list.children].forEach((option, i) => option.setAttribute("aria-selected", i === active));
    input.setAttribute("aria-activedescendant", list.children[active].id);
    list.children[active].scrollIntoView({ block: "nearest" });
  }
  function pick(row) {
    setOpen(false);
    choose(row);
  }
  function option(row, i) {
    const number = element("small", {}, labelOf(row) ? `row ${numberOf(row)}` : "");
    const name = element("span", {}, nameOf(row));
    const made = element("li", { id: `match-${i}`, role: "option" }, name, number);
    const hint = hintFor(row, matches);
    if (hint) made.append(element("small", { class: "hint" }, hint));
    made.addEventListener("click", () => pick(row));
    return made;
  }
  function search() {
    const query = folded(input.value);
    const found = query ? findRows(query) : [];
    matches = found.slice(0, MAX_MATCHES);
    list.replaceChildren(...matches.map(option));
    setOpen(query !== "");
    byId("search-note").textContent = searchNote(found.length);
    activate(0);
  }

  input.addEventListener("input", search);
  input.addEventListener("blur", () => setOpen(false));
  results.addEventListener("mousedown", (event) => event.preventDefault()); // keeps the focus
  input.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing) return;
    if (event.key === "Escape") setOpen(false);
    if (event.key !== "Enter" && !step) return;
    event.preventDefault();
    if (results.hidden) search();
    else if (step) activate(active + step);
    else if (matches.length) pick(matches[active]);
  });
}
