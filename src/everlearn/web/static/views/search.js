// A query, the label that it would get, and the items nearest to it.
import { ask, itemsWith } from "../api.js";
import { go, index } from "../app.js";
import { showCards } from "../cards.js";
import { $, $$, shortName } from "../dom.js";
import { contentOf } from "../media.js";
import { selectOnly } from "../selection.js";

const NEAREST = 24;
const view = $("#search");

function showVerdict(verdict = "", reason = "", kind = "") {
  $("#verdict").textContent = verdict;
  $("#reason").textContent = reason;
  $("#query").className = kind;
}

export function arrive() {
  $("#query").hidden = $(".results", view).hidden = true;
  showCards(view, []);
}

// A place has a `file`, a `text`, the id that results should be `like`, or no query yet.
export async function show({ file, text, like }, signal) {
  $(index.modality === "text" ? "#ask" : "#drop").hidden = false;
  showVerdict();
  const body = file ?? text;
  if (!body && !like) return;
  const [item] = like ? await itemsWith([like], signal) : [];
  if (like && !item) throw new Error("That item is no longer in the index.");
  if ($("#query").hidden) {
    $("#query .content").replaceWith(contentOf(item ?? { file, text }));
    $("#asked").textContent = like ? shortName(like) : (file?.name ?? "Your query");
    $("#query").hidden = false;
  }
  const query = like ? { k: NEAREST, like } : { k: NEAREST };
  const { results } = await ask("search", { query, body: body ?? "", signal });
  if (like)
    showVerdict(
      "More like this",
      item.label ? `It is labelled ${item.label}.` : "It has no label.",
    );
  else showVerdict(...(await classify(body, signal)));
  showCards(
    view,
    results.map((found) => ({ ...found, note: `Similarity ${found.score.toFixed(2)}` })),
  );
  $(".results", view).hidden = false;
}

async function classify(body, signal) {
  if (!index.labels.length)
    return ["No prediction yet", "Name some groups, or label the suggestions."];
  const [{ label, confidence, unknown }] = (await ask("classify", { body, signal })).predictions;
  if (unknown)
    return [
      "Unknown",
      `It is unlike the labelled items. The nearest label is ${label}.`,
      "unknown",
    ];
  if (index.labels.length === 1) {
    return [
      "No prediction yet",
      `The only label is ${label}. Label another kind, so that there is a choice.`,
    ];
  }
  return [`Most likely ${label}`, `Confidence ${Math.min(99, Math.round(100 * confidence))}%`];
}

function searchFor(file) {
  if (file) go({ view: "search", file });
}

$("#file").onchange = ({ target }) => {
  searchFor(target.files[0]);
  target.value = ""; // so that the same file can be chosen again
};
$("#ask").onsubmit = (event) => {
  event.preventDefault();
  go({ view: "search", text: $("#text").value });
};
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  if (event.dataTransfer.files.length) event.preventDefault();
  searchFor(event.dataTransfer.files[0]);
});
$(".all", view).onclick = () => selectOnly($$(".card", view).map((card) => card.key));
