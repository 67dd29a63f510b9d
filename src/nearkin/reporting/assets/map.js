// The map: which part of it is in view, and its drawing.

const INK = "#1b2430";
const MARGIN = 32;
const MAX_ZOOM = 256;
const BADGE_RADIUS = 8;

class RowMap {
  groupOf = null;
  highlighted = null;
  selected = 0;
  badges = [];

  constructor(canvas) {
    this.canvas = canvas;
    this.fit();
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  fit() {
    this.spans = [data.x, data.y].map((axis) => axis.reduce((a, b) => Math.max(a, b), 1e-6));
    this.zoom = 1;
    this.wasMoved = false;
    this.centre = this.spans.map((span) => (span > 1e-6 ? span / 2 : 0));
    this.redraw();
  }

  /** Pixels for a unit of either axis: the same for both, or distances would mislead. */
  get scale() {
    const [across, up] = this.size.map((side, i) => (side - 2 * MARGIN) / this.spans[i]);
    return Math.min(across, up) * this.zoom;
  }

  get size() {
    return [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  /** A function from a row to its place on the canvas, for the present view. */
  projection() {
    const { scale, size, centre } = this;
    return (row) => [
      size[0] / 2 + (data.x[row] - centre[0]) * scale,
      size[1] / 2 - (data.y[row] - centre[1]) * scale,
    ];
  }

  panBy(across, down) {
    const moves = [-across, down].map((pixels) => pixels / this.scale);
    this.centre = this.centre.map((value, i) => clamp(value + moves[i], 0, this.spans[i]));
    this.redraw();
  }

  /** Zoom about a place on the canvas; by default the selected row, or the middle once moved. */
  zoomBy(factor, place) {
    place ??= this.wasMoved ? this.size.map((side) => side / 2) : this.projection()(this.selected);
    const zoom = clamp(this.zoom * factor, 1, MAX_ZOOM);
    if (zoom === 1) return this.fit();
    const shift = place.map((pixel, i) => (pixel - this.size[i] / 2) * (1 - zoom / this.zoom));
    this.zoom = zoom;
    this.panBy(...shift);
  }

  select(row) {
    this.selected = row;
    this.wasMoved = false;
    const isInView = this.projection()(row).every((at, i) => at > 8 && at < this.size[i] - 8);
    if (!isInView) this.centre = [data.x[row], data.y[row]];
    this.redraw();
  }

  /** The rows that can be picked: all, or those of the highlighted group. */
  get activeRows() {
    if (!this.highlighted) return mappedRows;
    return mappedRows.filter((row) => this.groupOf(row) === this.highlighted);
  }

  redraw() {
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.draw());
  }

  draw() {
    const { canvas } = this;
    [canvas.width, canvas.height] = this.size.map((side) => Math.round(side * devicePixelRatio));
    canvas.classList.toggle("zoomed", this.zoom > 1);
    const pen = canvas.getContext("2d");
    const placeOf = this.projection();
    const room = Math.sqrt((this.size[0] * this.size[1] * this.zoom) / data.nMapped);
    const radius = clamp(room * 0.16, 1.6, 5);
    const plot = (row, { path, colour }, size = radius) => {
      const [x, y, unit] = [...placeOf(row), size].map((value) => value * devicePixelRatio);
      pen.setTransform(unit, 0, 0, unit, x, y);
      pen.fillStyle = colour;
      pen.fill(path);
    };
    if (this.highlighted) {
      const faded = makeMark("#e3e6ea", CIRCLE);
      for (const row of mappedRows) plot(row, faded);
    }
    pen.globalAlpha = 0.8;
    for (const row of this.activeRows) plot(row, this.groupOf(row).mark);
    pen.globalAlpha = 1;
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    this.drawSelection(pen, placeOf);
    plot(this.selected, this.groupOf(this.selected).mark, 4);
  }

  drawSelection(pen, placeOf) {
    const origin = placeOf(this.selected);
    const disc = (place, radius, fill) => {
      pen.beginPath();
      pen.arc(...place, radius, 0, 2 * Math.PI);
      pen.fillStyle = fill;
      pen.fill();
      pen.stroke();
    };
    const placed = neighboursOf(this.selected).map(({ row }) => ({ row, place: placeOf(row) }));
    const badges = badgePlaces(origin, placed.map(({ place }) => place));
    this.badges = placed.map(({ row }, i) => ({ row, place: badges[i] }));
    pen.strokeStyle = INK;
    pen.lineWidth = 1;
    placed.forEach(({ place }, i) => {
      pen.beginPath();
      for (const stop of [origin, place, badges[i]]) pen.lineTo(...stop);
      pen.stroke();
      disc(place, 2, INK);
    });
    Object.assign(pen, { font: "bold 10px sans-serif", textAlign: "center", lineWidth: 1.5 });
    placed.forEach((_, i) => {
      disc(badges[i], BADGE_RADIUS, "#fff");
      pen.fillStyle = INK;
      pen.fillText(i + 1, badges[i][0], badges[i][1] + 3.5);
    });
    pen.lineWidth = 2.5;
    disc(origin, 7.5, "#fff");
  }
}

/** For each neighbour a place for its number: close by, outwards, and clear of the others. */
function badgePlaces(origin, places) {
  const taken = [origin];
  for (const [x, y] of places) {
    const outwards = Math.atan2(y - origin[1], x - origin[0]);
    for (let attempt = 0; ; attempt++) {
      const angle = outwards + 0.5 * Math.ceil((attempt % 12) / 2) * (-1) ** attempt;
      const reach = 22 + 10 * Math.floor(attempt / 12);
      const spot = [x + reach * Math.cos(angle), y + reach * Math.sin(angle)];
      const gapTo = (other) => Math.hypot(other[0] - spot[0], other[1] - spot[1]);
      if (taken.every((other) => gapTo(other) > 2 * BADGE_RADIUS + 3)) {
        taken.push(spot);
        break;
      }
    }
  }
  return taken.slice(1);
}
