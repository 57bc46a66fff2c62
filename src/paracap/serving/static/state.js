// All that the page knows, and what follows from it.

import { createStore } from "./store.js";

export const store = createStore({
  service: null, // Its last answer about itself.
  outage: "", // Why it gives none now.
  served: { model: null, longest: Infinity, fields: [], photos: 1 }, // The last that it had, which outlasts a restart.
  challenger: null, // Its last answer about that, while comparing.
  isTokenWrong: false,

  length: "", // As typed.
  typed: new Map(), // Each field's value, by its name.
  isOneItem: false,
  isComparing: false,

  // A draft and a failure each have the `model` (NAME/VERSION) and the `length` that they are for, one to a model.
  cards: [], // { id, photos, url, fields, drafts, failures, isRemoved }
  removals: [], // The ids of each, to undo it.
  requests: [], // { id, model, length, controller, isOverdue }
  isPaused: false, // Until the service next answers about itself.
  finished: [], // { id, model } of what is yet to be announced.

  pointed: null, // { draft, at }
  copied: null, // A draft.
  notice: "",
  announcement: null, // { text }, so that the same words can be said twice.
});

export const shownCards = (state) => state.cards.filter((card) => !card.isRemoved);

export const takesPhotos = ({ service }) => Boolean(service?.trusted && service.takes_photos);

/** The versions that each card should have a paragraph from. */
export function writers({ served, challenger, isComparing }) {
  const isCompared = isComparing && challenger?.ready && challenger.model !== served.model;
  return isCompared ? [served, { ...challenger, isChallenger: true }] : [served];
}

export const readsSeveralPhotos = (state) => writers(state).some(({ photos }) => photos > 1);

/** The name and value of each field that has an input. */
export function shownFields(state) {
  const names = new Set(writers(state).flatMap(({ fields }) => fields));
  return [...names].map((name) => [name, state.typed.get(name) ?? ""]);
}

/** As it is sent, where "" is the model's own choice. Null if it is not valid. */
export function chosenLength({ length, served }) {
  if (!length.trim()) return "";
  const words = /^\d+$/.test(length.trim()) ? Number(length) : 0;
  return words >= 1 && words <= served.longest ? String(words) : null;
}

/** What a version is now, whatever it was when it wrote. Nothing, while that is not known. */
export function roleOf({ service, outage, challenger }, model) {
  if (outage || !service?.model) return "";
  if (model === service.champion) return "Champion";
  if (model === challenger?.model) return "Challenger";
  return model === service.model ? "Served" : "No longer served";
}

/** What must come before any request is sent, if anything. */
export function awaited(state) {
  if (state.outage) return "the service";
  if (!takesPhotos(state) || !state.service.model) return "a model";
  return chosenLength(state) === null ? "a valid length" : "";
}

/** Where one version's paragraph for a card stands. It `isDue` until it has the chosen length, or has failed. */
export function answerOf(state, card, model) {
  const length = chosenLength(state);
  const isCurrent = (it) => it.model === model && (length === null || it.length === length);
  const writer = writers(state).find((it) => it.model === model);
  const isMissing = Boolean(writer) && !card.drafts.some(isCurrent);
  const failure = isMissing ? card.failures.find(isCurrent) : undefined;
  const draft = card.drafts.find((it) => it.model === model);
  const request = state.requests.find((it) => it.id === card.id && it.model === model);
  return { card, model, length, writer, draft, failure, request, isDue: isMissing && !failure?.isFinal };
}

/** The oldest version first, so that no paragraph moves when its role changes. */
export function answersOf(state, card) {
  const models = new Set([...card.drafts, ...writers(state)].map(({ model }) => model));
  const inOrder = [...models].sort((one, other) => one.localeCompare(other, "en", { numeric: true }));
  return inOrder.map((model) => answerOf(state, card, model));
}

/** Those of every card and writer, from the top of the page. */
export function allAnswers(state) {
  const models = writers(state).map(({ model }) => model);
  return shownCards(state).flatMap((card) => models.map((model) => answerOf(state, card, model)));
}
