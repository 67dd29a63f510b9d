// Finding a mapped row by its label or number.

const MOST_MATCHES = 30;

const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().trim();
const foldedLabels = mappedRows.map((row) => folded(labelOf(row)));

/** Whole labels first, then the row of that number, then labels that hold every word. */
function findRows(query) {
  const words = query.split(/\s+/);
  const number = query.replace(/^row\s*/, "").replaceAll(",", "");
  const rank = (row) => {
    const label = foldedLabels[row];
    if (label === query) return 1;
    if (String(numberOf(row)) === number) return 2;
    if (label.startsWith(query)) return 3;
    return words.every((word) => label.includes(word)) ? 4 : 0;
  };
  return mappedRows.filter(rank).sort((a, b) => rank(a) - rank(b) || numberOf(a) - numberOf(b));
}

function searchNote(nFound) {
  const notes = [];
  if (!nFound) notes.push("No row matches.");
  if (nFound > MOST_MATCHES) notes.push(`The first ${MOST_MATCHES} of ${grouped(nFound)}.`);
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
    made.addEventListener("click", () => pick(row));
    return made;
  }
  function search() {
    const query = folded(input.value);
    const found = query ? findRows(query) : [];
    matches = found.slice(0, MOST_MATCHES);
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
