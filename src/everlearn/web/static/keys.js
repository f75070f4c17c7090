// The keyboard. A key presses the button, or enters the box, whose data-key it is.
import { $, $$, withKey } from "./dom.js";
import { select, toggle } from "./selection.js";

const isUsable = (control) =>
  control.checkVisibility() && !control.disabled && !control.closest("[inert]");
const isTyping = (target) => target.matches("select, input:not([type=checkbox], [type=file])");
let lastCard;

function controlFor(key, card) {
  const own = card ? $$("[data-key]", card) : [];
  const shared = $$("[data-key]").filter((control) => !control.closest(".card"));
  return [...own, ...shared].find((control) => control.dataset.key === key && isUsable(control));
}

function neighbour(card, key) {
  const cards = [...card.parentNode.children];
  const columns = cards.filter((other) => other.offsetTop === cards[0].offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[key];
  return cards[cards.indexOf(card) + step];
}

// Returns whether the key was used.
function press({ key, shiftKey, target }) {
  const card = target.closest(".card");
  const isItem = card?.matches(".cards > *");
  if (isTyping(target)) {
    if (key === "Escape") card ? card.focus() : target.blur();
    return key === "Escape";
  }
  if (card && key.startsWith("Arrow")) {
    const next = neighbour(card, key);
    if (next && shiftKey && isItem) select([card.key, next.key]);
    next?.focus();
  } else if (key === "ArrowLeft" || key === "ArrowRight") {
    [lastCard, ...$$(".card")].find((one) => one && isUsable(one))?.focus();
  } else if (key === " " && isItem && target === card) {
    toggle(card, shiftKey);
  } else if (key === "Enter" && target === card) {
    $(".label-box input", card).focus();
  } else {
    const control = controlFor(key, card);
    control?.[control.matches("button") ? "click" : "focus"]();
    return Boolean(control);
  }
  return true;
}

addEventListener("keydown", (event) => {
  const isTaken = event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented;
  if (!isTaken && !event.isComposing && !$("dialog[open]") && press(event)) event.preventDefault();
});
addEventListener("focusin", ({ target }) => (lastCard = target.closest(".card") ?? lastCard));
for (const button of $$("button[data-key]"))
  if (!$("kbd", button)) withKey(button, button.dataset.key);
$("#help").onclick = () => $("#keys").showModal();
