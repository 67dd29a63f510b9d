// The map's mouse, touch and keyboard controls.

const PICK_RADIUS = { mouse: 12, touch: 24 };
const DRAG_THRESHOLD = 4;
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

/** The row of least finite cost. */
function cheapest(rows, cost) {
  let [best, least] = [undefined, Infinity];
  for (const row of rows) {
    const own = cost(row);
    if (own < least) [best, least] = [row, own];
  }
  return best;
}

/** The neighbour whose numbered circle is under the pointer. */
function badgeAt(map, event) {
  const reach = BADGE_RADIUS + (event.pointerType === "touch" ? 6 : 1);
  return cheapest(map.badges, ({ place: [x, y] }) => {
    const gap = Math.hypot(x - event.offsetX, y - event.offsetY);
    return gap <= reach ? gap : Infinity;
  })?.row;
}

function rowAt(map, event) {
  const placeOf = map.projection();
  const reach = PICK_RADIUS[event.pointerType] ?? PICK_RADIUS.mouse;
  return cheapest(map.activeRows, (row) => {
    const [x, y] = placeOf(row);
    const gap = Math.hypot(x - event.offsetX, y - event.offsetY);
    return gap <= reach ? gap : Infinity;
  });
}

function rowTowards(map, [right, up]) {
  return cheapest(map.activeRows, (row) => {
    const [dx, dy] = [data.x, data.y].map((axis) => axis[row] - axis[map.selected]);
    const ahead = dx * right + dy * up;
    return ahead > 0 ? ahead + 2 * Math.abs(dx * up + dy * right) : Infinity;
  });
}

/** Rows that share a point take turns when it is clicked again. */
function nextAtPoint(map, row) {
  const isThere = (other) => data.x[other] === data.x[row] && data.y[other] === data.y[row];
  const stacked = map.activeRows.filter(isThere);
  return stacked[(stacked.indexOf(map.selected) + 1) % stacked.length];
}

function showTooltip(map, row, describe) {
  const tooltip = byId("tooltip");
  tooltip.hidden = row === undefined;
  map.canvas.classList.toggle("over-point", !tooltip.hidden);
  if (tooltip.hidden) return;
  const lines = describe(row).map((line) => element("span", {}, line));
  tooltip.replaceChildren(element("strong", {}, nameOf(row)), ...lines);
  const [x, y] = map.projection()(row);
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  tooltip.style.left = `${clamp(x - width / 2, 4, map.size[0] - width - 4)}px`;
  tooltip.style.top = `${y > height + 16 ? y - height - 12 : y + 16}px`;
}

function listenToPointer(map, choose, describe) {
  const { canvas } = map;
  let press = null;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    press = { x: event.clientX, y: event.clientY, isDrag: false };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    showTooltip(map, press ? undefined : (badgeAt(map, event) ?? rowAt(map, event)), describe);
    if (!press) return;
    const move = [event.clientX - press.x, event.clientY - press.y];
    if (!press.isDrag && Math.hypot(...move) < DRAG_THRESHOLD) return;
    press = { x: event.clientX, y: event.clientY, isDrag: true };
    if (map.zoom > 1) Object.assign(map, { wasMoved: true }).panBy(...move);
  });
  canvas.addEventListener("pointerup", (event) => {
    const isClick = press && !press.isDrag;
    press = null;
    showTooltip(map, undefined);
    if (!isClick) return;
    const [neighbour, row] = [badgeAt(map, event), rowAt(map, event)];
    if (neighbour >= data.nMapped) showTooltip(map, neighbour, describe); // it cannot be chosen
    else if (neighbour !== undefined) choose(neighbour);
    else if (row !== undefined) choose(nextAtPoint(map, row));
  });
  canvas.addEventListener("pointercancel", () => (press = null));
  canvas.addEventListener("pointerleave", () => showTooltip(map, undefined));
  const zoomWithWheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // a plain wheel scrolls the page
    event.preventDefault();
    showTooltip(map, undefined);
    map.wasMoved = true;
    map.zoomBy(Math.exp(-clamp(event.deltaY, -40, 40) / 100), [event.offsetX, event.offsetY]);
  };
  canvas.addEventListener("wheel", zoomWithWheel, { passive: false });
}

function listenToKeys(map, choose) {
  const [zoomIn, zoomOut, fit] = [() => map.zoomBy(2), () => map.zoomBy(0.5), () => map.fit()];
  const actions = { "+": zoomIn, "=": zoomIn, "-": zoomOut, 0: fit };
  for (const [key, direction] of Object.entries(DIRECTIONS)) {
    actions[key] = () => choose(rowTowards(map, direction) ?? map.selected);
  }
  map.canvas.addEventListener("keydown", (event) => {
    if (!actions[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    showTooltip(map, undefined);
    actions[event.key]();
  });
  byId("zoom-in").addEventListener("click", zoomIn);
  byId("zoom-out").addEventListener("click", zoomOut);
  byId("zoom-reset").addEventListener("click", fit);
}
