// A paragraph whose words can be pointed at. They are one stop of the Tab key, and the arrows move among them.

import { direction, hasChanged } from "./dom.js";

/** `lit` is the index of a word, or -1. `onPoint` is given the same. */
export function showParagraph(element, draft, lit, onPoint) {
  if (hasChanged(element, draft)) {
    const words = draft?.attention.weights ? draft.attention.words : [];
    const spans = words.map(wordSpan);
    const spaced = spans.flatMap((span, at) => [span, words[at].slice(span.textContent.length)]);
    element.replaceChildren(...(spans.length ? spaced : [draft?.paragraph ?? ""]));
    element.dir = direction(element.textContent);
    listen(element, spans, onPoint);
  }
  [...element.children].forEach((span, at) => span.classList.toggle("lit", at === lit));
}

function wordSpan(word, at) {
  const properties = { className: "word", textContent: word.trimEnd(), tabIndex: at ? -1 : 0 };
  return Object.assign(document.createElement("span"), properties);
}

function listen(element, spans, onPoint) {
  element.onpointerover = ({ target }) => spans.includes(target) && onPoint(spans.indexOf(target));
  element.onpointerleave = () => onPoint(spans.indexOf(document.activeElement));
  spans.forEach((span, at) => {
    span.onblur = () => onPoint(-1);
    span.onfocus = () => {
      for (const other of spans) other.tabIndex = other === span ? 0 : -1;
      onPoint(at);
    };
  });
  element.onkeydown = (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
    const at = spans.indexOf(event.target);
    const onward = element.dir === "rtl" ? -1 : 1;
    const next = { ArrowRight: at + onward, ArrowLeft: at - onward, Home: 0, End: spans.length - 1 }[event.key];
    if (event.key === "Escape") onPoint(-1);
    if (next === undefined) return;
    event.preventDefault();
    spans[next]?.focus();
  };
}

/** Returns whether it is on the clipboard. If not, it is left selected. */
export async function copyParagraph(element) {
  try {
    await navigator.clipboard.writeText(element.textContent);
    return true;
  } catch {
    // Over plain HTTP, only localhost has that clipboard.
    getSelection().selectAllChildren(element);
    return document.execCommand("copy");
  }
}
