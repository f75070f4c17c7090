// What the audit found. Findings stay in place while they are worked through.
import { ask, itemsWith } from "../api.js";
import { go, here, index, turnTo } from "../app.js";
import { showCards } from "../cards.js";
import { $, $$, showPagers } from "../dom.js";
import { selectOnly } from "../selection.js";

const PAGE = 48;
const KINDS = {
  suspects: {
    name: "Doubtful labels",
    lead: "The items around these mostly have another label. Take that one, or confirm the present one with Enter.",
    all: "Select these",
  },
  duplicates: {
    name: "Copies",
    lead: "The items of a set are the same, or nearly. Look before you remove any.",
    all: "Select all but one of each set",
  },
  outliers: {
    name: "Outliers",
    lead: "These are unlike anything else in the index.",
    all: "Select these",
  },
};
const view = $("#audit");
let findings, revision, shown;

// Coming from another view, check again if the index has changed.
export function arrive({ kind }) {
  if (!kind && revision !== index.revision) findings = null;
}

async function audit(signal) {
  ({ revision } = index);
  $("#findings").hidden = $(".all", view).hidden = true;
  $(".lead", view).textContent = "Checking every item. A large index takes a while.";
  showCards(view, []);
  const { suspect_labels, duplicates, outliers } = await ask("audit", { signal });
  return {
    suspects: suspect_labels.map(({ id, suggested }) => ({ id, suggested })),
    duplicates: duplicates.flatMap((ids, set) =>
      ids.map((id) => ({ id, set, note: `Set ${set + 1}` })),
    ),
    outliers: outliers.map(({ id }) => ({ id })),
  };
}

export async function show({ kind, offset = 0 }, signal) {
  findings ??= await audit(signal);
  kind ??= Object.keys(KINDS).find((name) => findings[name].length) ?? "suspects";
  const page = new Map(
    findings[kind].slice(offset, offset + PAGE).map((found) => [found.id, found]),
  );
  shown = (await itemsWith([...page.keys()], signal)).map((item) => ({
    ...item,
    ...page.get(item.id),
  }));
  $("#findings").hidden = false;
  for (const button of $$("#findings button")) {
    const name = button.dataset.finding;
    $("span", button).textContent =
      `${KINDS[name].name} (${findings[name].length.toLocaleString("en")})`;
    button.ariaPressed = name === kind;
  }
  $(".lead", view).textContent = shown.length ? KINDS[kind].lead : "There are none to look at.";
  $(".all span", view).textContent = KINDS[kind].all;
  $(".all", view).hidden = !shown.length;
  showCards(view, shown);
  showPagers(view, { total: findings[kind].length, offset }, PAGE, turnTo);
}

// Of a set of copies, the one that is kept is the one whose label is worth most.
function spare(items) {
  const worth = (item) => (item.label ? (item.label_source === "user" ? 2 : 1) : 0);
  const sets = Map.groupBy(items, (item) => item.set);
  return [...sets.values()].flatMap((set) => set.toSorted((a, b) => worth(b) - worth(a)).slice(1));
}

$(".all", view).onclick = () =>
  selectOnly(("set" in shown[0] ? spare(shown) : shown).map(({ id }) => id));
for (const button of $$("#findings button")) {
  button.onclick = () => go({ view: "audit", kind: button.dataset.finding });
}
$(".again", view).onclick = () => {
  findings = null;
  go({ view: "audit", kind: here().kind });
};
