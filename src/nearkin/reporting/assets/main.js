// Joins the parts. The page opens on the largest cluster's typical row, which is row 0.

const map = new RowMap(byId("map"));

function show(row) {
  map.select(row);
  showComparison(row, choose);
}

/** Show a row as a step that Back undoes. */
function choose(row) {
  if (row !== map.selected) {
    history.replaceState({ row: map.selected }, "");
    history.pushState({ row }, "");
  }
  show(row);
}

/** On a narrow screen the comparison stands below the map, and may be out of sight. */
function chooseAndReveal(row) {
  choose(row);
  byId("comparison").tHead.scrollIntoView({ block: "nearest" });
}

function showView() {
  const index = byId("view").selectedIndex;
  useView(index);
  document.querySelectorAll(".faithfulness").forEach((note, i) => (note.hidden = i !== index));
  map.fit();
  show(map.selected);
}

setUpLegend(map);
setUpSearch(choose);
listenToPointer(map, chooseAndReveal, tooltipLines);
listenToKeys(map, show);
byId("view").addEventListener("change", showView);
addEventListener("popstate", ({ state }) => state?.row < data.nMapped && show(state.row));
show(0);

for (const link of document.querySelectorAll("[data-view]")) {
  link.addEventListener("click", () => {
    byId("view").value = link.dataset.view;
    showView();
    goTo(byId("explorer"));
    scrollTo(0, 0); // to the name of the weights
  });
}

for (const card of document.querySelectorAll(".cluster")) {
  const mark = categoryMark(Number(card.dataset.cluster));
  card.style.setProperty("--colour", mark.colour);
  card.querySelector("h3").prepend(swatch(mark));
  const button = card.querySelector("button");
  const row = data.positions.indexOf(Number(button.dataset.position));
  button.disabled = row < 0 || row >= data.nMapped;
  button.addEventListener("click", () => {
    goTo(byId("explorer"));
    chooseAndReveal(row);
  });
}

// In a notebook's frame, following such a link would load the notebook's own address.
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    goTo(document.querySelector(link.getAttribute("href")));
  });
}
