// An item's fields, each as a name and a value.

import { hasChanged, joined, set, setText, showList } from "./dom.js";

export function showInputs(parent, fields, onInput) {
  function show(label, [name, value]) {
    setText(label.querySelector("bdi"), name);
    set(label.querySelector("input"), { value, oninput: ({ target }) => onInput(name, target.value) });
  }
  showList(parent, "field", fields, show, ([name]) => name);
}

export function showValues(parent, fields) {
  if (!hasChanged(parent, fields)) return;
  parent.replaceChildren(...fields.flatMap((field) => [" · ", ...joined(field, ": ")]).slice(1));
}
