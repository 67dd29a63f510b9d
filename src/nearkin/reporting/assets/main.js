// Joins the parts. The page opens on the largest cluster's typical row, which is row 0.

const map = new RowMap(byId("map"));
const viewMenus = document.querySelectorAll("select.view");

function show(row) {
  map.select(row);
  showComparison(row, choose);
}

function showView(name) {
  useView(name);
  for (const menu of viewMenus) menu.value = name;
  for (const part of document.querySelectorAll("[data-in-view]")) {
    part.hidden = part.dataset.inView !== name;
  }
  map.fit();
  show(map.selected);
}

/** Keep what is shown in the present entry of the history. The browser keeps the scrolling. */
function remember() {
  const position = data.positions[map.selected];
  history.replaceState({ position, view: data.view, colour: chosenColouring().name }, "");
}

/** After Back, Forward or a reload. By then the file may hold another report. */
function restore() {
  const { position, view, colour } = history.state ?? {};
  if (view !== data.view && data.viewNames.includes(view)) showView(view);
  const index = colourChoices.findIndex((choice) => choice.name === colour);
  if (index >= 0 && colour !== chosenColouring().name) {
    byId("colour-by").selectedIndex = index;
    showLegend(map);
  }
  show(Math.max(mappedRowAt(position), 0));
}

/** Make a change as one step that Back undoes. */
function step(change) {
  remember();
  history.pushState(null, "");
  change();
  remember();
}

function choose(row) {
  if (row === map.selected) show(row);
  else step(() => show(row));
}

/** On a narrow screen the comparison stands below the map, and may be out of sight. */
const revealComparison = () => byId("comparison").tHead.scrollIntoView({ block: "nearest" });

function chooseAndReveal(row) {
  choose(row);
  revealComparison();
}

setUpLegend(map);
setUpSearch(choose);
listenToPointer(map, chooseAndReveal, tooltipLines);
listenToKeys(map, show);
restore();
setUpPaging();
addEventListener("popstate", restore);
byId("colour-by").addEventListener("change", remember);
// Not at every move of a key that is held, since browsers limit how often the history may change.
map.canvas.addEventListener("keyup", remember);

for (const menu of viewMenus) menu.addEventListener("change", () => step(() => showView(menu.value)));

for (const link of document.querySelectorAll("[data-view]")) {
  link.addEventListener("click", () =>
    step(() => {
      showView(link.dataset.view);
      goTo(byId("explorer"));
      scrollTo(0, 0); // to the name of the weights
    }),
  );
}

for (const card of document.querySelectorAll(".cluster")) {
  const mark = categoryMark(Number(card.dataset.cluster));
  card.style.setProperty("--colour", mark.colour);
  card.querySelector("h3").prepend(swatch(mark));
  const button = card.querySelector("button");
  const row = mappedRowAt(Number(button.dataset.position));
  button.disabled = row < 0;
  button.addEventListener("click", () =>
    step(() => {
      goTo(byId("explorer"));
      show(row);
      revealComparison();
    }),
  );
}

// In a notebook's frame, following such a link would load the notebook's own address.
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    step(() => goTo(document.querySelector(link.getAttribute("href"))));
  });
}
