// The rows that the page holds. A row is an index into them; the first `nMapped` are on the map.

async function unpack(packed) {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).json();
}

const data = await unpack(byId("data").textContent);
const mappedRows = range(data.nMapped);
const labelColumn = data.columns.find((column) => column.roles.includes("label"));
const targetColumn = data.columns.find((column) => column.roles.includes("target"));

/** The cell's text, or null if it is missing. */
const cellOf = (column, row) => column.texts[column.codes[row]];
const labelOf = (row) => (labelColumn && cellOf(labelColumn, row)) || "";
const numberOf = (row) => data.positions[row] + data.firstRow;
const nameOf = (row) => labelOf(row) || `Row ${numberOf(row)}`;
const clusterName = (cluster) => data.clusterNames[cluster];

/** Make one view's coordinates, neighbours and parts those of `data`. */
function useView(name) {
  const { used, parts, ...rest } = data.views[data.viewNames.indexOf(name)];
  Object.assign(data, rest, { view: name });
  data.columns.forEach((column, j) => Object.assign(column, { used: used[j], parts: parts[j] }));
}
useView(data.openingView);

/** The mapped row at this position of the table, or -1. */
const mappedRowAt = (position) => data.positions.slice(0, data.nMapped).indexOf(position);

/** A mapped row's nearest rows. `slot` indexes the distances and each column's parts. */
function neighboursOf(row) {
  return range(data.k)
    .map((rank) => row * data.k + rank)
    .map((slot) => ({ slot, row: data.neighbours[slot], distance: data.distances[slot] }))
    .filter((neighbour) => neighbour.row >= 0);
}
