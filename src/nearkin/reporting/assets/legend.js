// What the map is coloured by, and the legend, whose entries highlight their rows.

const byCluster = {
  name: data.clusterNoun,
  roles: [],
  colouring: { names: data.clusterNames, codes: data.clusters },
};
const byNothing = {
  name: "Nothing",
  colouring: { names: ["All rows"], codes: mappedRows.map(() => 0) },
};
const colourChoices = [
  ...new Set([byCluster, targetColumn ?? byCluster, ...data.columns, byNothing]),
];
const chosenColouring = () => colourChoices[byId("colour-by").selectedIndex];

function showLegend(map) {
  const { groups, groupOf } = groupsOf(chosenColouring().colouring);
  Object.assign(map, { groupOf, highlighted: null }).redraw();
  const entries = groups.flatMap((group) => {
    const count = mappedRows.filter((row) => groupOf(row) === group).length;
    if (!count) return [];
    const entry = element(
      "button",
      { type: "button", "aria-pressed": false, title: group.name },
      swatch(group.mark),
      element(group.isMissing ? "i" : "span", {}, group.name),
      element("small", {}, `(${grouped(count)})`),
    );
    entry.addEventListener("click", () => {
      map.highlighted = map.highlighted === group ? null : group;
      for (const other of entries) {
        other.setAttribute("aria-pressed", other === entry && map.highlighted !== null);
      }
      map.redraw();
    });
    return [entry];
  });
  byId("legend").replaceChildren(...entries);
}

function setUpLegend(map) {
  const select = byId("colour-by");
  for (const choice of colourChoices) {
    const name = choice === targetColumn ? `${choice.name} (target)` : choice.name;
    select.append(element("option", {}, name));
  }
  // Slices in colour would suggest a structure that is not there.
  const withoutClusters = targetColumn ?? (data.showsClusters ? byCluster : byNothing);
  select.selectedIndex = colourChoices.indexOf(data.hasClusters ? byCluster : withoutClusters);
  select.addEventListener("change", () => showLegend(map));
  showLegend(map);
}

/** The lines under a row's name in a tooltip. */
function tooltipLines(row) {
  const columns = [...new Set([targetColumn, chosenColouring()])].filter((each) => each?.texts);
  const cells = columns.map((column) => `${column.name}: ${cellOf(column, row) ?? "missing"}`);
  const number = labelOf(row) ? `, row ${numberOf(row)}` : "";
  return [clusterName(data.clusters[row]) + number, ...cells];
}
