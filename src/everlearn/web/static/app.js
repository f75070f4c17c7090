// Where the user is, and keeping the screen true to the index.
//
// A place is {view, ...what that view needs}, kept in the browser's history. A view is
// {show(place, signal), arrive?(place)}. `show` runs again after every change, and its `signal`
// aborts as soon as a newer `show` starts.
import { ask } from "./api.js";
import { $, $$, counted } from "./dom.js";

export const views = {};
export const index = {}; // the latest answer of /api/index
export const here = () => history.state ?? { view: "browse" };
let showing;

export function go(place) {
  history.pushState(place, "");
  return arrive();
}

// Stay in the view, and keep the selection.
export async function turnTo(offset) {
  history.replaceState({ ...here(), offset }, "");
  scrollTo(0, 0);
  await refresh();
}

export function arrive() {
  const { view } = here();
  for (const section of $$("main > section")) section.hidden = section.id !== view;
  for (const tab of $$("nav button")) tab.ariaCurrent = tab.dataset.view === view ? "page" : null;
  $(`#${view} .results`).inert = true;
  document.dispatchEvent(new Event("arrive"));
  views[view].arrive?.(here());
  scrollTo(0, 0);
  return refresh();
}

export async function refresh() {
  showing?.abort();
  const { signal } = (showing = new AbortController());
  const place = here();
  const results = $(`#${place.view} .results`);
  $("#failure").hidden = true;
  $("#working").hidden = false;
  try {
    showIndex(await ask("index", { signal }));
    await views[place.view].show(place, signal);
    results.classList.remove("failed");
  } catch (error) {
    if (signal.aborted) return;
    results.classList.add("failed");
    $("#failure span").textContent = error.message;
    $("#failure").hidden = false;
  }
  if (signal.aborted) return;
  results.inert = false;
  $("#working").hidden = true;
}

function showIndex(about) {
  const { name, modality, total, unlabelled, labels } = Object.assign(index, about);
  const noun = { image: "image", text: "text", audio: "clip" }[modality];
  document.body.className = modality;
  $("#name").textContent = name;
  $("#about").textContent = [
    counted(total, noun),
    `${(total - unlabelled).toLocaleString("en")} labelled`,
    counted(labels.length, "label"),
  ].join(" · ");
  $("#undo").disabled = !index.can_undo;
  $("#labels").replaceChildren(...labels.map(([label]) => new Option("", label)));
}
