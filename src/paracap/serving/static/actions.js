// What a person can do. Each changes the state, and moves the focus or the view once that is drawn.

import { byId } from "./dom.js";
import { filesOf } from "./files.js";
import { copyParagraph } from "./paragraph.js";
import { useToken } from "./service.js";
import { readsSeveralPhotos, shownCards, shownFields, store, takesPhotos } from "./state.js";
import { refreshChallenger, refreshService } from "./watch.js";

const TYPING_MILLISECONDS = 400;
const COPIED_MILLISECONDS = 2000;

let lastId = 0;
let typing;

const removeButton = (id) => byId(id)?.querySelector(".remove");
const changeCards = (ids, change) => store.state.cards.map((it) => (ids.includes(it.id) ? { ...it, ...change } : it));

export async function logIn(token) {
  useToken(token);
  await refreshService();
  const { service, outage } = store.state;
  await store.update({ isTokenWrong: !outage && !service.trusted });
  if (!service.trusted) return;
  byId("login").reset();
  byId("choose").focus();
}

export async function add(files) {
  const { state } = store;
  const fields = shownFields(state).flatMap(([name, value]) => (value.trim() ? [[name, value.trim()]] : []));
  const items = state.isOneItem && readsSeveralPhotos(state) ? [files] : files.map((file) => [file]);
  const added = items.map((photos) => {
    const [id, url] = [`card-${(lastId += 1)}`, URL.createObjectURL(photos[0])];
    return { id, photos, url, fields, drafts: [], failures: [], isRemoved: false };
  });
  for (const card of state.cards) if (card.isRemoved) URL.revokeObjectURL(card.url);
  await store.update({ cards: [...added, ...shownCards(state)], removals: [], notice: "" });
  byId(added[0].id).scrollIntoView({ block: "nearest" });
}

export async function addTransferred(transfer) {
  if (!takesPhotos(store.state)) return store.update({ notice: "Nothing was added: this page takes no photos yet." });
  const files = await filesOf(transfer, store.state.service.suffixes).catch(() => null);
  if (files?.length) return add(files);
  store.update({ notice: `Nothing was added: the folder ${files ? "holds no photo" : "cannot be read"}.` });
}

export async function remove(cards) {
  const [ids, at] = [cards.map(({ id }) => id), shownCards(store.state).indexOf(cards[0])];
  const removals = [...store.state.removals, ids];
  await store.update({ cards: changeCards(ids, { isRemoved: true }), removals, notice: "" });
  const left = shownCards(store.state);
  (left.length ? removeButton((left[at] ?? left.at(-1)).id) : byId("choose")).focus();
}

export async function undo() {
  const { removals } = store.state;
  const ids = removals.at(-1);
  if (!ids) return;
  await store.update({ cards: changeCards(ids, { isRemoved: false }), removals: removals.slice(0, -1), notice: "" });
  removeButton(ids[0]).focus();
}

/** Forget these cards' failures, and give up on their overdue requests, so that all are due again. */
export function retry(cards) {
  const ids = cards.map(({ id }) => id);
  const stuck = store.state.requests.filter(({ id, isOverdue }) => isOverdue && ids.includes(id));
  for (const request of stuck) request.controller.abort();
  const requests = store.state.requests.filter((it) => !stuck.includes(it));
  store.update({ cards: changeCards(ids, { failures: [] }), requests });
}

/** The pause keeps the 4 of 40 from being written. */
export function typeLength(length) {
  store.update({ length, isPaused: true });
  clearTimeout(typing);
  typing = setTimeout(refreshService, TYPING_MILLISECONDS);
}

export const typeField = (name, value) => store.update({ typed: new Map(store.state.typed).set(name, value) });

export function compare(isComparing) {
  const stays = (draft) => isComparing || !draft.isCompared || draft.model === store.state.served.model;
  const cards = store.state.cards.map((card) => ({ ...card, drafts: card.drafts.filter(stays) }));
  store.update({ isComparing, challenger: null, cards });
  refreshChallenger();
}

export function point(draft, at) {
  if (at >= 0) store.update({ pointed: { draft, at } });
  else if (store.state.pointed?.draft === draft) store.update({ pointed: null });
}

export async function copy(draft, paragraph) {
  const isCopied = await copyParagraph(paragraph);
  if (!isCopied) return store.update({ notice: "The paragraph is selected. Copy it with your keyboard." });
  store.update({ copied: draft, announcement: { text: "Copied." } });
  setTimeout(() => store.state.copied === draft && store.update({ copied: null }), COPIED_MILLISECONDS);
}
