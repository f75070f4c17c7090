// The selected items, and the bar that labels or removes them.
import { write } from "./api.js";
import { refresh } from "./app.js";
import { $, $$, counted } from "./dom.js";
import { reporting } from "./messages.js";

export const selected = new Set();
const bar = $("#selection");
const input = $("input", bar);
let anchor; // the card that a range starts from

export function select(ids, isOn = true) {
  for (const id of ids) isOn ? selected.add(id) : selected.delete(id);
  for (const card of $$(".cards .card")) card.paint();
  bar.hidden = !selected.size;
  $("strong", bar).textContent = `${selected.size.toLocaleString("en")} selected`;
  document.dispatchEvent(new Event("selected"));
}

export function selectOnly(ids) {
  selected.clear();
  select(ids);
}

export function toggle(card, isRange) {
  const cards = [...card.parentNode.children];
  const ends = [cards.indexOf(anchor), cards.indexOf(card)].sort((a, b) => a - b);
  if (isRange && ends[0] >= 0) select(cards.slice(ends[0], ends[1] + 1).map(({ key }) => key));
  else select([card.key], !selected.has(card.key));
  anchor = card;
}

async function relabel(label) {
  const ids = [...selected];
  const { count } = await write("labels", { json: { label, ids } }).catch((error) => {
    input.ariaInvalid = "true";
    throw new Error(`Not saved. ${error.message}`);
  });
  if (input.value === label) input.value = "";
  input.ariaInvalid = null;
  select(ids, false);
  await refresh();
  return label
    ? `Labelled ${counted(count, "item")} “${label}”.`
    : `Cleared ${counted(count, "label")}.`;
}

function isConfirmed(question) {
  const dialog = $("#confirm");
  $("h2", dialog).textContent = question;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise(
    (resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "remove")),
  );
}

$("#remove").onclick = async () => {
  const ids = [...selected];
  if (!(await isConfirmed(`Remove ${counted(ids.length, "item")} from the index?`))) return;
  await reporting(async () => {
    const { count } = await write("remove", { json: { ids } }).finally(refresh);
    select(ids, false);
    return `Removed ${counted(count, "item")}.`;
  })();
};
bar.onsubmit = reporting(() => relabel(input.value));
$("#unlabel").onclick = reporting(() => relabel(""));
$("#deselect").onclick = () => selectOnly([]);
addEventListener("beforeunload", (event) => selected.size && input.value && event.preventDefault());
// Nothing stays selected in a view that is no longer on the screen.
document.addEventListener("arrive", () => selectOnly([]));
