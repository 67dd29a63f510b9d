// Colours that colour-blind readers can tell apart. Categories differ in shape as well.

// Okabe and Ito's palette without its yellow, then some of Paul Tol's.
const CATEGORY_COLOURS = [
  "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9",
  "#d55e00", "#332288", "#999933", "#882255", "#222222",
];
// Viridis, short of the yellow that is lost on white.
const BAND_COLOURS = [
  "#440154", "#482475", "#414487", "#355f8d", "#2a788e", "#21918c",
  "#22a884", "#44bf70", "#7ad151", "#bddf26",
];
const GREY = "#a3abb5";

// SVG paths of about the area of a circle with radius 1.
const CIRCLE = "M-1 0a1 1 0 1 0 2 0a1 1 0 1 0-2 0z";
const CROSS = "M0-.4l.7-.7.4.4-.7.7.7.7-.4.4-.7-.7-.7.7-.4-.4.7-.7-.7-.7.4-.4z";
const SHAPES = [
  CIRCLE,
  "M0-1.3l1.3 2.3h-2.6z",
  "M-.9-.9h1.8v1.8h-1.8z",
  "M0-1.3l1.3 1.3-1.3 1.3-1.3-1.3z",
  "M0 1.3l1.3-2.3h-2.6z",
  "M-.4-1.2h.8v.8h.8v.8h-.8v.8h-.8v-.8h-.8v-.8h.8z",
  "M1.3 0l-2.3 1.3v-2.6z",
];

const makeMark = (colour, shape) => ({ colour, shape, path: new Path2D(shape) });

function categoryMark(i) {
  return makeMark(CATEGORY_COLOURS[i % CATEGORY_COLOURS.length], SHAPES[i % SHAPES.length]);
}

/** A colouring's groups, each with a name and a mark, and each mapped row's group. */
function groupsOf({ names, codes, ordered, pooled }) {
  const last = names.length - 1;
  const groups = names.map((name, i) => {
    if (pooled && i === last) return { name, mark: makeMark(GREY, CIRCLE) };
    if (!ordered) return { name, mark: categoryMark(i) };
    const band = Math.round((i / (last || 1)) * (BAND_COLOURS.length - 1));
    return { name, mark: makeMark(BAND_COLOURS[band], CIRCLE) };
  });
  groups.push({ name: "missing", mark: makeMark("#6b7583", CROSS), isMissing: true });
  return { groups, groupOf: (row) => groups.at(codes[row]) };
}

function swatch({ colour, shape }) {
  const [svg, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  svg.setAttribute("class", "mark");
  svg.setAttribute("viewBox", "-1.3 -1.3 2.6 2.6");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", shape);
  path.setAttribute("fill", colour);
  svg.append(path);
  return svg;
}
