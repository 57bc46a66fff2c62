// Draw the item: its photos, its text as sentences that can be struck out, and its fields.

import { byId, direction, hasChanged, joined, set, setText, showList } from "../page/dom.js";
import { doubt, summary } from "../page/support.js";
import { strike, viewPhoto } from "./actions.js";
import { canChange, currentText } from "./state.js";

export const STATUSES = {
  waiting: "Waiting",
  written: "Written by a person",
  approved: "Approved",
  edited: "Edited",
  rejected: "Rejected",
};
const LONG_VALUE = 16;
const NUMBER_KEYS = 9;

const isChecked = ({ sentences }) => sentences.some(({ support }) => support !== null);

/** Only a model with a checker can tell. */
export const doubts = (item) => (isChecked(item) ? `${summary(item.sentences)}.` : "");

export function showItem(state) {
  const { item, work } = state;
  if (hasChanged(byId("item"), item)) {
    byId("name").replaceChildren(...joined([item.name], ""));
    byId("origin").replaceChildren(...origin(item));
    showFields(item);
    scrollTo(0, 0);
  }
  set(byId("item"), { ariaBusy: String(!canChange(state) || (!state.isSeen && state.photos[0] !== null)) });
  showPhotos(state);
  showSentences(state);
  setText(byId("guide"), guide(state));
  const value = currentText(state);
  set(byId("editing"), { hidden: !work?.isTyped });
  set(byId("typed"), { value, dir: direction(value), readOnly: !canChange(state) });
  set(byId("others"), { hidden: !item.other_texts.length });
  showList(byId("others").querySelector("ul"), "other", item.other_texts, showText);
  set(byId("erase"), { hidden: !item.follows });
}

export const showText = (element, textContent) => set(element, { textContent, dir: direction(textContent) });

function origin({ status, model, reviewer, time }) {
  if (status === "waiting") return ["A draft by ", ...joined([model], "")];
  if (!reviewer) return [STATUSES[status]];
  const when = new Date(time).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" });
  return [`${STATUSES[status]} by `, ...joined([reviewer], ""), ` on ${when}`];
}

function guide(state) {
  const { item, work } = state;
  if (!item.is_ready) return "The model is working on this one…";
  if (!currentText(state).trim()) return "There is no text left. Write one with Edit, or reject the draft.";
  const checked = isChecked(item) ? `${doubts(item)} The check can be wrong. ` : "";
  return work?.isTyped ? checked : `${checked}Choose a sentence to strike it out.`;
}

function showPhotos({ item, photos, photoAt }) {
  showImage(byId("photo"), photos[photoAt], `Photo ${photoAt + 1} of ${item.name}`);
  set(byId("unshown"), { hidden: photos[photoAt] !== null });
  set(byId("views"), { hidden: item.photos < 2 });
  showList(byId("thumbnails"), "thumbnail", [...Array(item.photos).keys()], (button, at) => {
    set(button, { ariaLabel: `Photo ${at + 1}`, ariaPressed: String(at === photoAt), onclick: () => viewPhoto(at) });
    showImage(button.firstElementChild, photos[at], "");
  });
}

function showImage(image, src, alt) {
  set(image, { hidden: !src, alt, ...(src && { src }) });
  if (!src) image.removeAttribute("src"); // Or the last item's photo would show while this one's is decoded.
}

function showSentences({ item, work }) {
  set(byId("sentences"), { dir: direction(item.text) });
  showList(byId("sentences"), "sentence", [...item.sentences.entries()], (row, [at, sentence]) => {
    const [button, key, said, label] = row.querySelectorAll("button, kbd, .said, strong");
    const [isStruck, mark] = [Boolean(work?.struck.includes(at)), sentence.support === null ? "" : doubt(sentence)];
    const number = at < NUMBER_KEYS ? String(at + 1) : "";
    set(button, { ariaPressed: String(isStruck), ariaKeyShortcuts: number, onclick: () => strike(at) });
    setText(key, number);
    showText(said, sentence.text.trim());
    setText(label, isStruck ? "Struck out" : mark);
    row.classList.toggle("doubtful", Boolean(mark));
  });
}

function showFields({ fields }) {
  showList(byId("given"), "fact", fields, (row, [name, value]) => {
    setText(row.firstElementChild, name);
    showText(row.lastElementChild, value);
    row.classList.toggle("long", value.length > LONG_VALUE);
  });
}
