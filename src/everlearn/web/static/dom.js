// Build and find elements. Strings become text nodes or properties, so users' text stays text.

export const $ = (selector, within = document) => within.querySelector(selector);
export const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];

// element("p.quiet", {title: "…"}, "text", child)
export function element(kind, properties = {}, ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = Object.assign(document.createElement(tag), properties);
  made.classList.add(...classes);
  made.append(...children.filter(Boolean));
  return made;
}

const KEY_NAMES = { Escape: "Esc", Delete: "Del" };

// Let a key press the button, and show the key on it.
export function withKey(button, key) {
  button.dataset.key = key;
  button.append(element("kbd", { ariaHidden: "true" }, KEY_NAMES[key] ?? key));
  return button;
}

export const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const shortName = (id) => id.split(/[\\/]/).pop() || id;

// Show one child for each value. Children that stay are updated in place, and so keep the focus.
export function showEach(parent, values, keyOf, create) {
  const held = new Map([...parent.children].map((child) => [child.key, child]));
  const focused = [...parent.children].findIndex((child) => child.contains(document.activeElement));
  const children = values.map((value) => {
    const child = held.get(keyOf(value)) ?? Object.assign(create(value), { key: keyOf(value) });
    held.delete(child.key);
    child.update(value);
    return child;
  });
  held.forEach((child) => child.remove());
  children.forEach((child, place) => {
    if (parent.children[place] !== child)
      parent.insertBefore(child, parent.children[place] ?? null);
  });
  if (focused >= 0 && !parent.contains(document.activeElement)) {
    (children[focused] ?? children.at(-1))?.focus({ preventScroll: true });
  }
}

// Fill a view's pagers. `turn` is given the new offset.
export function showPagers(view, { total, offset }, size, turn) {
  const button = (name, key, to) =>
    withKey(
      element("button", { disabled: to < 0 || to >= total, onclick: () => turn(to) }, name),
      key,
    );
  const range = [offset + 1, Math.min(offset + size, total)].map((n) => n.toLocaleString("en"));
  for (const pager of $$(".pager", view)) {
    pager.hidden = total <= size;
    pager.replaceChildren(
      element("span.quiet", {}, range.join("–")),
      button("Previous", "[", offset - size),
      button("Next", "]", offset + size),
    );
  }
}
