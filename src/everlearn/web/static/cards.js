// A grid of items, each with its label box.
import { go } from "./app.js";
import { $, element, shortName, showEach, withKey } from "./dom.js";
import { labelBox } from "./labels.js";
import { contentOf } from "./media.js";
import { selected, toggle } from "./selection.js";

const SOURCES = { user: "Saved by you", data: "From the data", cluster: "From its group’s name" };

// An item may also have a `note` to show, and a `suggested` label to offer.
export const showCards = (view, items) =>
  showEach($(".cards", view), items, (item) => item.id, createCard);

function createCard(first) {
  const { id } = first;
  const name = shortName(id);
  const tick = element("input.tick", {
    type: "checkbox",
    tabIndex: -1,
    ariaLabel: `Select ${name}`,
  });
  const similar = element("button.link", { tabIndex: -1, title: "More like this (m)" }, "Similar");
  const facts = element("p.facts");
  const note = element("p.note");
  const accept = element("button.accept", { tabIndex: -1 });
  const box = labelBox({ ids: [id] }, name, "No label");
  const caption = element("figcaption", {}, element("span", { title: id }, name), similar);
  const card = element(
    "figure.card",
    { tabIndex: 0 },
    tick,
    contentOf(first),
    caption,
    facts,
    note,
    box,
    accept,
  );

  similar.dataset.key = "m";
  similar.onclick = () => go({ view: "search", like: id });
  card.onclick = (event) => {
    if (event.composedPath().some((part) => part.matches?.("button, form"))) return;
    if (event.shiftKey) getSelection().removeAllRanges();
    toggle(card, event.shiftKey);
  };
  card.paint = () => (tick.checked = selected.has(id));
  card.update = (item) => {
    const metadata = Object.entries(item.metadata).filter(([, value]) => value !== null);
    facts.title = facts.textContent = metadata
      .map(([column, value]) => `${column}: ${value}`)
      .join(" · ");
    note.textContent = item.note ?? "";
    box.show(item.label, item.label ? SOURCES[item.label_source] : "");
    accept.hidden = !item.suggested || item.suggested === item.label;
    accept.replaceChildren(element("span", {}, `Use ${item.suggested}`));
    withKey(accept, "y").onclick = async () => {
      if (await box.submitLabel(item.suggested)) card.nextElementSibling?.focus();
    };
    card.paint();
  };
  return card;
}
