// Drawing that touches only what differs, so the focus and the selection stay, and a screen reader repeats nothing.
// Users' text goes in as text, never as markup.

const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/gu;

const drawnFrom = new WeakMap();
const keys = new WeakMap();

export const byId = (id) => document.getElementById(id);

export function set(element, properties) {
  for (const [name, value] of Object.entries(properties)) if (element[name] !== value) element[name] = value;
}

export const setText = (element, textContent) => set(element, { textContent });

/** Whether `values` differ from those that were last given for this element. */
export function hasChanged(element, ...values) {
  const before = drawnFrom.get(element);
  drawnFrom.set(element, values);
  return before?.length !== values.length || values.some((value, at) => value !== before[at]);
}

/** Give `parent` a copy of the template for each item, and `show` it. An item keeps the element of its key. */
export function showList(parent, template, items, show, keyOf = (_, at) => at) {
  const wanted = new Map(items.map((item, at) => [keyOf(item, at), item]));
  const kept = new Map([...parent.children].map((element) => [keys.get(element), element]));
  for (const [key, element] of kept) if (!wanted.has(key)) element.remove();
  let next = parent.firstElementChild;
  for (const [key, item] of wanted) {
    const element = kept.get(key) ?? byId(template).content.firstElementChild.cloneNode(true);
    keys.set(element, key);
    if (element === next) next = next.nextElementSibling;
    else parent.insertBefore(element, next);
    show(element, item);
  }
}

/** By most of its letters. dir="auto" goes by the first, and an Arabic description may start with a Latin brand. */
export function direction(text) {
  const count = (letters) => text.match(letters)?.length ?? 0;
  return 2 * count(RIGHT_TO_LEFT) > count(/\p{L}/gu) ? "rtl" : "ltr";
}

/** Nodes for `texts` with `separator` between. Each is isolated, or two in Arabic would swap places. */
export function joined(texts, separator) {
  const isolated = (text) => Object.assign(document.createElement("bdi"), { textContent: text, dir: direction(text) });
  return texts.flatMap((text) => [separator, isolated(text)]).slice(1);
}

/** A double click or a held Enter presses one button, and not also the one that takes its place. */
export function pressButtonsOnce() {
  function ignore(event) {
    if (!event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  }
  document.addEventListener("click", (event) => event.detail > 1 && ignore(event), true);
  document.addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && ignore(event), true);
}
