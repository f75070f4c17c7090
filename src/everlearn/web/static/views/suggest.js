// The items most worth labelling. A batch stays in place until the next is asked for.
import { ask, itemsWith } from "../api.js";
import { go } from "../app.js";
import { showCards } from "../cards.js";
import { $ } from "../dom.js";

const BATCH = 12;
const view = $("#suggest");
let batch;

export function arrive() {
  batch = null;
  $("h2", view).textContent = "Choosing items…";
  showCards(view, []);
}

export async function show(place, signal) {
  batch ??= (await ask("suggestions", { query: { n: BATCH }, signal })).items.map(
    (item) => item.id,
  );
  const items = await itemsWith(batch, signal);
  const done = items.filter((item) => item.label && item.label_source === "user").length;
  $("h2", view).textContent = items.length
    ? `${done} of ${items.length} labelled`
    : "Nothing is left to label";
  showCards(view, items);
}

$(".again", view).onclick = () => go({ view: "suggest" });
