// The map with its legend, and beside it the items that were picked from it.
import { ask, itemsWith } from "../api.js";
import { index, refresh, turnTo } from "../app.js";
import { showCards } from "../cards.js";
import { $, counted, element, showPagers } from "../dom.js";
import { createPlot } from "../plot.js";
import { selected, selectOnly } from "../selection.js";

const PAGE = 24;
const NAMED_IN_LEGEND = 8;
const PALETTE = [
  "#2563eb",
  "#e8710a",
  "#0f9d58",
  "#d92d6b",
  "#7c3aed",
  "#0aa5c2",
  "#8a5a2b",
  "#b5a300",
];
const GOLDEN_ANGLE = 137.5; // hues this far apart never repeat
const GREY = "#a8b1bf";
const view = $("#map");
const plot = createPlot($("canvas", view), $("#brush"), () => pick([...selected]));
const colours = new Map(); // a name keeps its colour while the page is open
let points = [];
let picked = [];
let revision;

function pick(ids) {
  selectOnly((picked = ids));
  history.replaceState({ view: "map" }, "");
  refresh();
}

export function arrive() {
  picked = [];
  $("h2", view).textContent = "Drawing the map…";
  showCards(view, []);
}

export async function show({ offset = 0 }, signal) {
  if (revision !== index.revision) {
    ({ points } = await ask("map", { signal }));
    if (revision === undefined && !index.labels.length && index.clusters)
      $("#colour").value = "cluster";
    ({ revision } = index);
    const held = new Set(points.map(({ id }) => id));
    picked = picked.filter((id) => held.has(id));
  }
  showPoints();
  showCards(view, await itemsWith(picked.slice(offset, offset + PAGE), signal));
  showPagers(view, { total: picked.length, offset }, PAGE, turnTo);
  $("h2", view).textContent = picked.length
    ? counted(picked.length, "item")
    : "Select items to see them here";
}

function colourOf(name, by) {
  if (name === null) return GREY;
  if (!colours.has(by)) colours.set(by, new Map());
  const given = colours.get(by);
  const spare = `oklch(${given.size % 2 ? 0.52 : 0.68} 0.15 ${given.size * GOLDEN_ANGLE})`;
  if (!given.has(name)) given.set(name, PALETTE[given.size] ?? spare);
  return given.get(name);
}

function showPoints() {
  const by = $("#colour").value;
  const kinds = [...Map.groupBy(points, (point) => point[by])].sort(
    (a, b) => b[1].length - a[1].length,
  );
  const entries = kinds.slice(0, NAMED_IN_LEGEND).map(([name, members]) => {
    const dot = element("i");
    const title = by === "label" ? (name ?? "Unlabelled") : name ? `Group ${name}` : "No group";
    dot.style.background = colourOf(name, by);
    const onclick = () => pick(members.map(({ id }) => id));
    return element(
      "button.link",
      { onclick, title: "Select these" },
      dot,
      element("span", {}, title),
    );
  });
  const others = kinds.length - entries.length;
  $("#legend").replaceChildren(
    ...entries,
    others ? element("span.quiet", {}, `and ${others} more`) : "",
  );
  $("#sampled").textContent =
    points.length < index.total
      ? `The map shows a random ${points.length.toLocaleString("en")} of ${counted(index.total, "item")}, and selects only from those.`
      : "";
  plot.show(
    points.map((point) => ({
      ...point,
      colour: colourOf(point[by], by),
      isPlain: point[by] === null,
    })),
  );
}

$("#colour").onchange = showPoints;
