// Every item, a page at a time, through a filter.
import { ask } from "../api.js";
import { go, here, index, turnTo } from "../app.js";
import { showCards } from "../cards.js";
import { $, counted, element, showPagers } from "../dom.js";
import { reporting } from "../messages.js";
import { selectOnly } from "../selection.js";

const PAGE = 60;
const view = $("#browse");
const fields = $("#filter").elements;
const adding = $("#condition").elements;
let columns, typing;

export function arrive({ filter = {} }) {
  if (document.activeElement !== fields.text) fields.text.value = filter.text ?? "";
}

export async function show({ filter = {}, offset = 0 }, signal) {
  columns ??= (await ask("columns", { signal })).columns;
  showFilter(filter);
  const page = await ask("items", { json: { filter, offset, limit: PAGE }, signal });
  const count = page.total ? counted(page.total, "item") : "No items match";
  $("h2", view).textContent = filter.cluster
    ? `Group ${filter.cluster}: ${count}, least typical first`
    : count;
  $(".all", view).hidden = !page.total;
  showCards(view, page.items);
  showPagers(view, page, PAGE, turnTo);
}

// The chosen value stays on offer even when no item has it any more.
function offer(select, choices, chosen, nameIfGone) {
  if (!choices.some(([value]) => value === chosen)) choices.push([chosen, nameIfGone]);
  select.replaceChildren(...choices.map(([value, name]) => new Option(name, value)));
  select.value = chosen;
}

function showFilter({ label, unlabelled, label_source, cluster, metadata = [] }) {
  const choice = (name, count) => `${name} (${count.toLocaleString("en")})`;
  const labels = index.labels.map(([name, count]) => [`=${name}`, choice(name, count)]);
  labels.sort(([a], [b]) => a.localeCompare(b));
  labels.unshift(["", "Any"], ["none", choice("Unlabelled", index.unlabelled)]);
  offer(fields.label, labels, unlabelled ? "none" : label ? `=${label}` : "", choice(label, 0));
  const groups = Array.from({ length: index.clusters }, (_, n) => [`${n + 1}`, `Group ${n + 1}`]);
  offer(fields.cluster, [["", "Any"], ...groups], `${cluster ?? ""}`, `Group ${cluster}`);
  fields.source.value = label_source ?? "";
  fields.text.placeholder = index.modality === "text" ? "Part of a text" : "Part of a file’s name";
  $("#condition").hidden = !columns.length;
  if (!adding.column.length) adding.column.append(...columns.map((name) => new Option(name, name)));
  $("#conditions").replaceChildren(...metadata.map(conditionChip));
}

function conditionChip({ column, operator, value }, place, all) {
  const comparison = [...adding.operator].find((option) => option.value === operator).text;
  const onclick = () => narrow({ metadata: all.toSpliced(place, 1) });
  const properties = { type: "button", title: "Take this filter away", onclick };
  return element(
    "button.chip",
    properties,
    element("span", {}, `${column} ${comparison} ${value}`),
    "×",
  );
}

function narrow(change) {
  clearTimeout(typing);
  if (here().view === "browse")
    go({ view: "browse", filter: { ...here().filter, text: fields.text.value, ...change } });
}

fields.text.oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(narrow, 250);
};
fields.label.onchange = ({ target: { value } }) =>
  narrow({ unlabelled: value === "none", label: value.startsWith("=") ? value.slice(1) : null });
fields.source.onchange = () => narrow({ label_source: fields.source.value || null });
fields.cluster.onchange = () => narrow({ cluster: Number(fields.cluster.value) || null });
$("#filter").onsubmit = (event) => {
  event.preventDefault();
  fields.text.blur();
  narrow();
};
$("#condition").onsubmit = (event) => {
  event.preventDefault();
  const condition = Object.fromEntries(new FormData(event.target));
  adding.value.value = "";
  narrow({ metadata: [...(here().filter?.metadata ?? []), condition] });
};
$(".all", view).onclick = reporting(async () => {
  const place = JSON.stringify(here());
  const { ids } = await ask("ids", { json: { filter: here().filter } });
  if (place === JSON.stringify(here())) selectOnly(ids);
});
