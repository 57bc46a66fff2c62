// The page's one state, what follows from it, and the part of it that outlives a reload.

import { createStore } from "../page/store.js";

const KEPT_HISTORY = 50;

// Not randomUUID, which plain HTTP lacks.
export function newId() {
  return [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

const read = (storage, key) => JSON.parse(storage.getItem(`paracap-review-${key}`));

function write(storage, key, value) {
  if (value) storage.setItem(`paracap-review-${key}`, JSON.stringify(value));
  else storage.removeItem(`paracap-review-${key}`);
}

export const store = createStore({
  reviewer: read(localStorage, "reviewer") ?? "",
  page: newId(),
  // What the server is being asked. It is sent until it is answered, and nothing else is done meanwhile.
  request: { kind: "next" },
  skipped: [],
  history: [], // What can be undone, the latest last.
  ...read(sessionStorage, "tab"),

  item: null,
  work: null, // The reviewer's changes to it: {base, text, struck, isTyped}.
  photos: [], // An address for each, undefined while it loads, or null if it cannot.
  photoAt: 0,
  isSeen: false,
  progress: null,
  last: null, // What was done last: {verb, name, isUndo}.
  problem: null, // {text, item}. With no item, it lasts until a save succeeds.
  outage: "",
  needsToken: false,
  hasToken: false,
  isRenaming: false,
  isErasing: false,
  search: null, // {words, answered, results}
  focus: null,
});

/** An item's changes are kept by the browser until they are saved, even if its tab is closed. */
export const savedWork = (id) => read(localStorage, `work-${id}`);
export const saveWork = (id, work) => write(localStorage, `work-${id}`, work);

export function remember({ reviewer, page, request, item, skipped, history }) {
  const onReload = request ?? (item ? { kind: "open", item: item.id, sampled: item.sampled } : { kind: "next" });
  write(localStorage, "reviewer", reviewer);
  write(sessionStorage, "tab", { page, request: onReload, skipped, history: history.slice(-KEPT_HISTORY) });
}

export const needsName = (state) => !state.needsToken && (!state.reviewer || state.isRenaming);
export const isAtWork = (state) => !state.needsToken && !needsName(state);
export const isFree = (state) => isAtWork(state) && !state.request;
export const canChange = (state) => isFree(state) && Boolean(state.item?.is_ready);
export const currentText = ({ item, work }) => work?.text ?? item.text;

const words = (text) => text.trim().replace(/\s+/g, " ");

/** What accepting would do: "approve", "edit", or "" where that would change nothing. */
export function outcome(state) {
  const [{ item }, text] = [state, words(currentText(state))];
  if (text === words(item.text) && !["waiting", "rejected"].includes(item.status)) return "";
  return item.model && text === words(item.draft) ? "approve" : "edit";
}

export function canAccept(state) {
  return canChange(state) && state.isSeen && Boolean(outcome(state) && currentText(state).trim());
}

export function canReject(state) {
  return canChange(state) && state.isSeen && Boolean(state.item.model) && state.item.status !== "rejected";
}

/** A doubled key undoes one thing. */
export function canUndo(state) {
  const isTooSoon = state.last?.isUndo && !state.isSeen && state.photos[0] !== null;
  return isFree(state) && state.history.length > 0 && !isTooSoon;
}

export const canErase = (state) => isFree(state) && Boolean(state.item?.follows);
