// Joins the parts. The page opens on the largest cluster's typical row, which is row 0.

const map = new RowMap(byId("map"));

function choose(row) {
  map.select(row);
  showComparison(row, choose);
}

setUpLegend(map);
setUpSearch(choose);
listenToPointer(map, choose, tooltipLines);
listenToKeys(map, choose);
choose(0);

for (const card of document.querySelectorAll(".cluster")) {
  const mark = categoryMark(Number(card.dataset.cluster));
  card.style.setProperty("--colour", mark.colour);
  card.querySelector("h3").prepend(swatch(mark));
  const button = card.querySelector("button");
  const row = data.positions.indexOf(Number(button.dataset.position));
  button.disabled = row < 0 || row >= data.nMapped;
  button.addEventListener("click", () => {
    choose(row);
    goTo(byId("explorer"));
  });
}

// In a notebook's frame, following such a link would load the notebook's own address.
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    goTo(document.querySelector(link.getAttribute("href")));
  });
}
