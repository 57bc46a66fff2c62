// The page's controls: the token, the ways in for a photo, the length and the comparison.

import { Card } from "./card.js";
import * as service from "./service.js";

const RETRY_MILLISECONDS = 3000;
const CHALLENGER = "challenger";

const part = (id) => document.getElementById(id);
const cards = [];
let role = "";
let length = "";
let isComparing = false;
let retry;

/** Only a change is written, since a screen reader reads each writing out. */
function say(id, text) {
  if (part(id).textContent !== text) part(id).textContent = text;
}

function announce(text) {
  part("status").textContent = text;
}

/** Show what the service is ready for. Returns whether it accepts the token, or null if it is away. */
async function refresh() {
  clearTimeout(retry);
  const state = await service.state().catch((error) => say("problem", error.message));
  if (!state || (state.trusted && !state.model)) retry = setTimeout(refresh, RETRY_MILLISECONDS);
  if (!state) return null;
  part("login").hidden = state.trusted;
  part("desk").hidden = !state.trusted || !state.takes_photos;
  if (!state.trusted) part("token").focus();
  role = state.role ?? "";
  part("length").max = state.longest ?? "";
  say("model", state.model ? `Serving ${state.model}` : "");
  say("problem", state.problem ?? "");
  return state.trusted;
}

async function write(some, models) {
  if (!some.length) return;
  announce("Writing.");
  const jobs = some.flatMap((card) => models.map((model) => card.write(model, model ? "Challenger" : role, length)));
  const said = (await Promise.all(jobs)).filter(Boolean);
  const failures = some.filter((card) => card.element.querySelector(".problem")).length;
  if (said.length > 2) announce(`Finished ${some.length} photos.${failures ? ` ${failures} had an error.` : ""}`);
  else if (said.length) announce(said.join(" "));
  part("pointing").hidden = !document.querySelector(".word");
  refresh(); // The alias may have moved.
}

const chosenModels = () => (isComparing ? ["", CHALLENGER] : [""]);

function add(files) {
  if (part("desk").hidden) return;
  const added = [...files].map((file) => new Card(file, announce, (card) => remove([card])));
  cards.unshift(...added);
  part("cards").prepend(...added.map((card) => card.element));
  part("clear").hidden = !cards.length;
  write(added, chosenModels());
}

function remove(some) {
  const at = cards.indexOf(some[0]);
  cards.splice(at, some.length);
  for (const card of some) card.remove();
  part("clear").hidden = !cards.length;
  ((cards[at] ?? cards.at(-1))?.removeButton ?? part("choose")).focus();
  announce("Removed.");
}

part("login").onsubmit = async (event) => {
  event.preventDefault();
  service.useToken(part("token").value);
  const isAccepted = await refresh();
  if (isAccepted === false) say("problem", "That is not the service's token.");
  if (!isAccepted) return;
  part("token").value = "";
  part("choose").focus();
};
service.events.addEventListener("refused", refresh);

part("choose").onclick = () => part("files").click();
part("files").onchange = ({ target }) => {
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
part("clear").onclick = () => remove([...cards]);

part("length").onchange = ({ target }) => {
  if (!target.reportValidity()) return;
  length = target.value && String(target.valueAsNumber);
  write(cards, chosenModels());
};

part("compare").onchange = async ({ target }) => {
  isComparing = false;
  for (const card of cards) card.drop(CHALLENGER);
  say("challenger", target.checked ? "Loading the challenger…" : "");
  if (!target.checked) return;
  const { ready, detail } = await service.challenger().catch((error) => ({ detail: error.message }));
  if (!target.checked) return;
  target.checked = isComparing = Boolean(ready);
  say("challenger", ready ? "" : detail);
  if (ready) write(cards, [CHALLENGER]);
};

refresh();
