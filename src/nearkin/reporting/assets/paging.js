// Fits the comparison to its frame: whole columns only, with buttons for the neighbours left over.

const scroller = document.querySelector(".scroller");
const pages = { nNeighbours: 0, nShown: 0, width: 0 };

function fitComparison() {
  const table = byId("comparison");
  const pixels = (name) => parseFloat(getComputedStyle(scroller).getPropertyValue(name));
  const room = scroller.clientWidth - pixels("--name");
  pages.nNeighbours = table.querySelectorAll("[data-row]").length - 1;
  // The chosen row takes one column.
  const nFitting = Math.max(1, Math.floor(room / pixels("--least-cell")) - 1);
  pages.nShown = Math.min(nFitting, pages.nNeighbours);
  pages.width = Math.floor(room / (pages.nShown + 1));
  scroller.style.setProperty("--cell", `${pages.width}px`);
  // Without this, PageDown moves lines under the header, where they are never seen.
  scroller.style.scrollPaddingTop = `${table.tHead.offsetHeight}px`;
  byId("pager").hidden = pages.nShown === pages.nNeighbours;
  showPage();
}

const nPassed = () => Math.round(scroller.scrollLeft / pages.width);

function showPage() {
  const [first, last] = [nPassed() + 1, nPassed() + pages.nShown];
  const ranks = first === last ? first : `${first} to ${last}`;
  const note = `${ranks} of ${pages.nNeighbours} nearest`;
  if (byId("pager-note").textContent !== note) byId("pager-note").textContent = note;
  // A button that is really disabled would lose the keyboard's focus.
  byId("nearer").setAttribute("aria-disabled", first <= 1);
  byId("farther").setAttribute("aria-disabled", last >= pages.nNeighbours);
}

function setUpPaging() {
  const turn = (step) => (scroller.scrollLeft = (nPassed() + step * pages.nShown) * pages.width);
  byId("nearer").addEventListener("click", () => turn(-1));
  byId("farther").addEventListener("click", () => turn(1));
  scroller.addEventListener("scroll", showPage);
  // Fitting may change the frame's height, which an observer must not do while it is called.
  new ResizeObserver(() => requestAnimationFrame(fitComparison)).observe(scroller);
}
