// Events become actions, which change the state. What is shown, sent and kept follows from the state alone.

import { byId, pressButtonsOnce } from "../page/dom.js";
import * as actions from "./actions.js";
import { loadPhotos } from "./photos.js";
import { keepInTouch, sendRequest, sendSearch } from "./requests.js";
import { moveInResults, openFirst } from "./search.js";
import { remember, store } from "./state.js";
import { showPage } from "./view.js";

const { accept, askToErase: erase, discard, edit, erase: confirm, nextPhoto, reject, skip, undo } = actions;
const find = () => actions.search("");
const close = () => store.update({ search: null });
const keep = () => store.update({ isErasing: false });

const KEYS = { a: accept, e: edit, r: reject, s: skip, u: undo, p: nextPhoto, x: erase, "/": find };
const BUTTONS = { accept, edit, reject, skip, undo, discard, find, keep, close, erase, confirm, revisit: skip };
const FORMS = {
  login: () => actions.logIn(byId("token").value),
  welcome: () => actions.rename(byId("reviewer").value),
  search: () => store.update({ search: { ...store.state.search, opensFirst: store.state.search.words } }),
};

/** On an Arabic or a Russian keyboard, a key is known by its place. */
function keyOf({ key, code }) {
  return (/^[a-z\d/]$/i.test(key) ? key : code.replace(/^(Key|Digit)/, "").replace("Slash", "/")).toLowerCase();
}

function actionOf(event) {
  const [isTyping, key] = [event.target.matches("input, textarea"), keyOf(event)];
  if (event.altKey || event.isComposing || document.querySelector("dialog[open]")) return null;
  if (event.ctrlKey || event.metaKey) {
    return event.key === "Enter" ? accept : key === "z" && !isTyping && !event.shiftKey && undo;
  }
  if (isTyping) return event.key === "Escape" && (() => byId("name").focus({ preventScroll: true }));
  return /^[1-9]$/.test(key) ? () => actions.strike(key - 1) : KEYS[key];
}

let heldKey = null;
document.addEventListener("keydown", (event) => {
  const action = actionOf(event);
  // A key that is held down does one thing, and is not typed into the box that it has opened.
  if (action || (event.repeat && event.code === heldKey)) event.preventDefault();
  if (event.repeat) return;
  heldKey = action ? event.code : null;
  if (action) action();
});

for (const [id, action] of Object.entries(BUTTONS)) byId(id).onclick = () => action();
for (const [id, action] of Object.entries(FORMS)) {
  byId(id).onsubmit = (event) => {
    event.preventDefault();
    action();
  };
}
byId("rename").onclick = () => {
  byId("reviewer").value = store.state.reviewer;
  store.update({ isRenaming: true });
};
byId("typed").oninput = ({ target }) => actions.type(target.value);
byId("query").oninput = ({ target }) => actions.search(target.value);
byId("search").onkeydown = moveInResults;
byId("search").oncancel = close;
byId("erasing").oncancel = keep;
pressButtonsOnce();

for (const listener of [showPage, sendRequest, sendSearch, openFirst, loadPhotos, remember]) store.subscribe(listener);
store.update({});
keepInTouch();
