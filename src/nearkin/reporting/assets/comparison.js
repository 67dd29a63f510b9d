// The selected row beside its nearest rows, with each column's part in the distance.

const WHOLE = 1000; // parts are thousandths
const NEAREST = { block: "nearest", inline: "nearest" };

const distanceText = (distance) => (distance ? distance.toPrecision(3) : "0");

/** A text in pieces, so that a line may break after an underscore or before a capital. */
const breakable = (text) =>
  text.split(/(?<=_)|(?<=\p{Ll})(?=\p{Lu})/u).flatMap((piece) => [piece, element("wbr")]);
const columnHeading = (name) => element("th", { scope: "row" }, ...breakable(name));

/** The columns of the distance, in which a place's latitude and longitude are one. */
function comparedColumns() {
  const longitudes = new Map(data.places.map((pair) => pair.map((j) => data.columns[j])));
  const isLongitude = new Set(longitudes.values());
  return data.columns
    .filter((column) => column.parts && !isLongitude.has(column))
    .map((column) => {
      const longitude = longitudes.get(column);
      if (!longitude) return column;
      const name = `${column.name}, ${longitude.name}`;
      return { name, parts: column.parts, of: [column, longitude] };
    });
}

function textOf(column, row) {
  const texts = (column.of ?? [column]).map((each) => cellOf(each, row));
  return texts.includes(null) ? null : texts.join(", ");
}

function valueOf(column, row) {
  const text = textOf(column, row);
  if (text === null) return element("i", { class: "value" }, "missing");
  if (text === "") return element("i", { class: "value" }, "empty");
  return element("span", { class: "value", title: text }, ...breakable(text));
}

function partCell(part, ...content) {
  if (!part) return element("td", { class: "same" }, ...content);
  const text = part < WHOLE / 200 ? "<1%" : `${Math.round((100 * part) / WHOLE)}%`;
  const bar = element("span", { class: "part", style: `--share: ${part / WHOLE}` }, text);
  return element("td", {}, ...content, bar);
}

function rowHeading(row, rank, choose) {
  const number = labelOf(row) ? `row ${numberOf(row)}` : "";
  const badge = rank ? element("b", {}, rank) : element("b", { class: "chosen" });
  const isLink = rank > 0 && row < data.nMapped;
  const name = isLink
    ? element("button", { type: "button", class: "name link", title: nameOf(row) }, nameOf(row))
    : element("span", { class: "name", title: nameOf(row) }, nameOf(row));
  if (isLink) {
    // A browser leaves a focused cell where it is, even under the columns that stick.
    name.addEventListener("focus", () => {
      if (name.matches(":focus-visible")) name.parentElement.scrollIntoView(NEAREST);
    });
    name.addEventListener("click", () => {
      choose(row);
      byId("comparison").parentElement.focus({ preventScroll: true }); // the button is gone
    });
  }
  const attributes = { scope: "col", "data-row": numberOf(row) };
  return element("th", attributes, element("small", { class: "rank" }, badge, number), name);
}

function comparisonHead(row, neighbours, choose) {
  const headings = neighbours.map((each, i) => rowHeading(each.row, i + 1, choose));
  const distances = neighbours.map((each) => element("td", {}, distanceText(each.distance)));
  const title = columnHeading(neighbours.length ? "Distance" : "No row can be compared");
  return element(
    "thead",
    {},
    element("tr", {}, element("td"), rowHeading(row, 0, choose), ...headings),
    element("tr", { class: "distances" }, title, element("td"), ...distances),
  );
}

function comparisonBodies(row, neighbours) {
  const line = (name, own, cellFor) =>
    element("tr", {}, columnHeading(name), element("td", {}, own), ...neighbours.map(cellFor));
  const columnLine = (column) =>
    line(column.name, valueOf(column, row), (each) => {
      const value = valueOf(column, each.row);
      return column.parts ? partCell(column.parts[each.slot], value) : element("td", {}, value);
    });
  const body = (title, lines) => {
    if (!lines.length) return [];
    const span = { scope: "rowgroup", colspan: neighbours.length + 2 };
    const heading = element("th", span, element("span", {}, title));
    return [element("tbody", {}, element("tr", { class: "group" }, heading), ...lines)];
  };
  const clusterOf = (each) => {
    const cluster = data.clusters[each];
    const name = clusterName(cluster).replace(`${data.clusterNoun} `, "");
    return element("span", { class: "in-group" }, swatch(categoryMark(cluster)), name);
  };

  const total = (column) => neighbours.reduce((sum, each) => sum + column.parts[each.slot], 0);
  const compared = comparedColumns();
  const differing = compared.filter(total).sort((a, b) => total(b) - total(a));
  const numbers = data.columns.filter((column) => column.used && !column.parts).map(columnLine);
  if (numbers.length) {
    numbers.unshift(line("Together", "", (each) => partCell(data.jointParts[each.slot])));
  }
  const isListed = (column) => !column.used && column !== labelColumn && column !== targetColumn;
  const clusterLine = line(data.clusterNoun, clusterOf(row), (each) =>
    element("td", {}, clusterOf(each.row)),
  );
  const targetLines = targetColumn ? [columnLine(targetColumn)] : [];
  const otherLines = data.columns.filter(isListed).map(columnLine);
  return [
    ...body("Target, left out of the distance", targetLines),
    ...body("Numbers", numbers),
    ...body("Differences, largest first", differing.map(columnLine)),
    ...body("No difference", compared.filter((column) => !total(column)).map(columnLine)),
    ...body("Left out of the distance", [clusterLine, ...otherLines]),
  ];
}

function showComparison(row, choose) {
  const table = byId("comparison");
  const neighbours = neighboursOf(row);
  table.style.setProperty("--n-rows", neighbours.length + 1);
  const head = comparisonHead(row, neighbours, choose);
  table.replaceChildren(head, ...comparisonBodies(row, neighbours));
  table.parentElement.scrollTo(0, 0);
  fitComparison();
  const [nearest] = neighbours;
  byId("announcement").textContent = nearest
    ? `${nameOf(row)}. Nearest: ${nameOf(nearest.row)}, at ${distanceText(nearest.distance)}.`
    : `${nameOf(row)}. No row can be compared with it.`;
}
