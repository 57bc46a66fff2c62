// Draw the search, and move through its results by keyboard.

import { byId, set, setText, showList } from "../page/dom.js";
import { showValues } from "../page/fields.js";
import { openItem } from "./actions.js";
import { STATUSES, showText } from "./item.js";

const MOST_FOUND = 30; // As in review/service.py.

export function showSearch({ search }) {
  set(byId("query"), { value: search?.words ?? "" });
  setText(byId("found"), search ? count(search) : "");
  showList(byId("results"), "result", search?.results ?? [], showResult, ({ id }) => id);
}

function count({ words, answered, results, failure }) {
  if (answered === undefined) return "Searching…";
  if (failure || !results.length) return failure || "Nothing has all of those words.";
  if (!words.trim()) return "Recent decisions come first.";
  return results.length < MOST_FOUND ? `Found: ${results.length}` : `The first ${MOST_FOUND}. Add a word for fewer.`;
}

function showResult(row, { id, name, status, fields, text }) {
  const [title, tag, given, said] = row.firstElementChild.children;
  set(row.firstElementChild, { onclick: () => openItem(id) });
  setText(title, name);
  setText(tag, STATUSES[status]);
  showValues(given, fields);
  showText(said, text);
}

export function moveInResults(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const stops = [byId("query"), ...byId("results").querySelectorAll("button")];
  stops[stops.indexOf(event.target) + step]?.focus();
}

/** Enter opens the first result, once the results are those of what was typed. */
export function openFirst({ search }) {
  if (search?.opensFirst === search?.answered && search?.results.length) openItem(search.results[0].id);
}
