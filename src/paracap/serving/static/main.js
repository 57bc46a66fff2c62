// The page's controls: the token, the ways in for a photo, the length and the comparison.

import { Card } from "./card.js";
import { showFields, typedFields } from "./fields.js";
import * as service from "./service.js";

const RETRY_MILLISECONDS = 3000;
const CHALLENGER = "challenger";

const byId = (id) => document.getElementById(id);
const cards = [];
let role = "";
let length = "";
let isComparing = false;
let retry;

/** Only a change is written, since a screen reader reads each writing out. */
function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

function announce(text) {
  byId("status").textContent = text;
}

/** Show what the service is ready for. Returns whether it accepts the token, or null if it is unreachable. */
async function refresh() {
  clearTimeout(retry);
  const state = await service.state().catch((error) => setText("problem", error.message));
  if (!state || (state.trusted && !state.model)) retry = setTimeout(refresh, RETRY_MILLISECONDS);
  if (!state) return null;
  byId("login").hidden = state.trusted;
  byId("editor").hidden = !state.trusted || !state.takes_photos;
  if (!state.trusted) byId("token").focus();
  role = state.role ?? "";
  byId("length").max = state.longest ?? "";
  showFields(state.fields ?? []);
  byId("one-item").parentNode.hidden = !(state.photos > 1);
  setText("model", state.model ? `Serving ${state.model}` : "");
  setText("problem", state.problem ?? "");
  return state.trusted;
}

async function write(some, models) {
  if (!some.length) return;
  announce("Writing.");
  const jobs = some.flatMap((card) => models.map((model) => card.write(model, model ? "Challenger" : role, length)));
  const messages = (await Promise.all(jobs)).filter(Boolean);
  const failures = some.filter((card) => card.element.querySelector(".problem")).length;
  if (messages.length > 2) announce(`Finished ${some.length} photos.${failures ? ` ${failures} had an error.` : ""}`);
  else if (messages.length) announce(messages.join(" "));
  byId("pointing").hidden = !document.querySelector(".word");
  refresh(); // The alias may have moved.
}

const chosenModels = () => (isComparing ? ["", CHALLENGER] : [""]);

function add(files) {
  if (byId("editor").hidden) return;
  const isOneItem = files.length && byId("one-item").checked && !byId("one-item").parentNode.hidden;
  const items = isOneItem ? [[...files]] : [...files].map((file) => [file]);
  const added = items.map((photos) => new Card({ photos, fields: typedFields() }, announce, (card) => remove([card])));
  cards.unshift(...added);
  byId("cards").prepend(...added.map((card) => card.element));
  byId("clear").hidden = !cards.length;
  write(added, chosenModels());
}

function remove(some) {
  const at = cards.indexOf(some[0]);
  cards.splice(at, some.length);
  for (const card of some) card.remove();
  byId("clear").hidden = !cards.length;
  ((cards[at] ?? cards.at(-1))?.removeButton ?? byId("choose")).focus();
  announce("Removed.");
}

byId("login").onsubmit = async (event) => {
  event.preventDefault();
  service.useToken(byId("token").value);
  const isAccepted = await refresh();
  if (isAccepted === false) setText("problem", "That is not the service's token.");
  if (!isAccepted) return;
  byId("token").value = "";
  byId("choose").focus();
};
service.events.addEventListener("refused", refresh);

byId("choose").onclick = () => byId("files").click();
byId("files").onchange = ({ target }) => {
  add(target.files);
  target.value = ""; // Or the same photo could not be chosen again.
};
document.addEventListener("paste", (event) => add(event.clipboardData.files));
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", name === "dragover");
    if (name === "drop") add(event.dataTransfer.files);
  });
}
byId("clear").onclick = () => remove([...cards]);

byId("length").onchange = ({ target }) => {
  if (!target.reportValidity()) return;
  length = target.value && String(target.valueAsNumber);
  write(cards, chosenModels());
};

byId("compare").onchange = async ({ target }) => {
  isComparing = false;
  for (const card of cards) card.drop(CHALLENGER);
  setText("challenger", target.checked ? "Loading the challenger…" : "");
  if (!target.checked) return;
  const { ready, detail } = await service.challenger().catch((error) => ({ detail: error.message }));
  if (!target.checked) return;
  target.checked = isComparing = Boolean(ready);
  setText("challenger", ready ? "" : detail);
  if (ready) write(cards, [CHALLENGER]);
};

refresh();
