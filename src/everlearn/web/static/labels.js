// Label boxes. What a user types is a draft until the service has stored it, and drafts outlive
// their boxes: through redrawing, other views and a reload.
import { write } from "./api.js";
import { refresh } from "./app.js";
import { $, $$, counted, element } from "./dom.js";

// By key: {text, target, name, failure?}. The target is the items or the group to label.
const drafts = new Map(JSON.parse(sessionStorage.drafts ?? "[]"));
const saving = new Set();
const NONE_LEFT = "Every member already has a label. Open the group to change them.";

function setDraft(key, draft) {
  if (draft) drafts.set(key, draft);
  else drafts.delete(key);
  sessionStorage.drafts = JSON.stringify([...drafts]);
  for (const box of $$(".label-box")) if (box.draftKey === key) box.paint();
  showUnsaved();
}

async function save(key) {
  const draft = drafts.get(key);
  if (!draft || saving.has(draft)) return false;
  saving.add(draft);
  setDraft(key, draft);
  let failure;
  try {
    const { count } = await write("labels", { json: { label: draft.text, ...draft.target } });
    if (!count) failure = NONE_LEFT;
    else for (const box of $$(".label-box")) if (box.draftKey === key) box.stored(draft.text);
  } catch (error) {
    failure = error.message;
  }
  saving.delete(draft);
  const isLatest = drafts.get(key) === draft;
  if (isLatest) setDraft(key, failure && { ...draft, failure });
  if (!failure) refresh();
  return isLatest && !failure;
}

// A box that labels `target`. Its `show(label, note)` tells it what the index holds.
export function labelBox(target, name, placeholder) {
  const key = JSON.stringify(target);
  const isItem = "ids" in target;
  const input = element("input", {
    placeholder,
    ariaLabel: `Label of ${name}`,
    maxLength: 1000,
    autocomplete: "off",
  });
  const status = element("small", { role: "status" });
  const box = element("form.label-box", { draftKey: key }, input, status);
  let held = { label: "", note: "" };
  input.setAttribute("list", "labels");

  box.paint = () => {
    const draft = drafts.get(key);
    const text = draft?.text ?? held.label;
    if (input.value !== text) input.value = text;
    input.title = text;
    if (!draft) [box.dataset.state, status.textContent] = ["saved", held.note];
    else if (saving.has(draft)) [box.dataset.state, status.textContent] = ["saving", "Saving…"];
    else if (!draft.failure) [box.dataset.state, status.textContent] = ["draft", "Not saved yet"];
    else [box.dataset.state, status.textContent] = ["failed", `Not saved. ${draft.failure}`];
  };
  box.show = (label, note) => {
    held = { label: label ?? "", note };
    box.paint();
  };
  box.stored = (text) => (held = { label: isItem ? text : "", note: "Saved" });
  box.submitLabel = (text) => {
    if (drafts.get(key)?.text !== text) setDraft(key, { text, target, name });
    return save(key);
  };

  input.onfocus = () => input.select();
  input.oninput = () =>
    setDraft(key, isItem || input.value ? { text: input.value, target, name } : null);
  input.onkeydown = (event) => {
    if (event.key === "Escape") setDraft(key, null);
  };
  // Leaving an item's box saves it, unless the box was taken away or the window was left.
  input.onblur = () =>
    setTimeout(() => {
      if (isItem && box.isConnected && input !== document.activeElement) save(key);
      showUnsaved();
    });
  box.onsubmit = async (event) => {
    event.preventDefault();
    const next = box.closest(".card")?.nextElementSibling;
    const isDone = (!input.value && !drafts.has(key)) || (await box.submitLabel(input.value));
    if (!isDone || input !== document.activeElement) return;
    (next ? $(".label-box input", next) : box.closest(".card"))?.focus();
  };
  box.paint();
  return box;
}

// The draft that is being typed does not count yet.
function showUnsaved() {
  const typed = document.activeElement.closest(".label-box")?.draftKey;
  const count = [...drafts].filter(
    ([key, draft]) => !saving.has(draft) && (key !== typed || draft.failure),
  ).length;
  $("#unsaved").hidden = !count;
  $("#unsaved span").textContent = `${counted(count, "label")} not saved`;
}

function draftRow([key, { target, name }]) {
  const box = labelBox(target, name, "");
  const row = element("div.draft", {}, element("span", {}, name), box);
  const keep = async () => {
    if (await save(key)) row.remove();
  };
  const discard = () => {
    setDraft(key, null);
    row.remove();
  };
  row.append(
    element("button.primary", { onclick: keep }, "Save"),
    element("button", { onclick: discard }, "Discard"),
  );
  $("input", box).onblur = $("input", box).onkeydown = null; // here, leaving the box changes nothing
  return row;
}

$("#unsaved").onclick = () => {
  $("#drafts div").replaceChildren(...[...drafts].map(draftRow));
  $("#drafts").showModal();
};
$("#drafts").onclose = () => $("#drafts div").replaceChildren();
document.addEventListener("arrive", () => setTimeout(showUnsaved));
addEventListener("beforeunload", (event) => drafts.size && event.preventDefault());
showUnsaved();
