// Events become actions, which change the state. What is shown, sent and announced follows from the state alone.

import { add, addTransferred, compare, logIn, remove, retry, typeLength, undo } from "./actions.js";
import { announceFinished } from "./announce.js";
import { byId, pressButtonsOnce } from "./dom.js";
import { sendRequests } from "./queue.js";
import { shownCards, store } from "./state.js";
import { showPage } from "./view.js";
import { refresh } from "./watch.js";

const holdsFiles = (transfer) => transfer.types.includes("Files");

byId("login").onsubmit = (event) => {
  event.preventDefault();
  logIn(byId("token").value);
};

byId("choose").onclick = () => byId("files").click();
byId("files").onchange = ({ target }) => {
  if (target.files.length) add([...target.files]);
  target.value = ""; // Or the same photo could not be chosen again.
};
document.addEventListener("paste", ({ clipboardData }) => holdsFiles(clipboardData) && addTransferred(clipboardData));
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    if (!holdsFiles(event.dataTransfer)) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", name === "dragover");
    if (name === "drop") addTransferred(event.dataTransfer);
  });
}

byId("length").oninput = ({ target }) => typeLength(target.value);
byId("one-item").oninput = ({ target }) => store.update({ isOneItem: target.checked });
byId("compare").oninput = ({ target }) => compare(target.checked);
byId("retry").onclick = () => {
  byId("compare").focus(); // This button is about to go.
  retry(shownCards(store.state));
};
byId("clear").onclick = () => remove(shownCards(store.state));
byId("undo").onclick = undo;
document.addEventListener("keydown", (event) => {
  const isUndo = (event.ctrlKey || event.metaKey) && !event.shiftKey && event.key.toLowerCase() === "z";
  if (!isUndo || event.target.matches("input:read-write")) return;
  event.preventDefault(); // Or the browser would also undo the last typing.
  undo();
});
pressButtonsOnce();

for (const listener of [showPage, sendRequests, announceFinished]) store.subscribe(listener);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
