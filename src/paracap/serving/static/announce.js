// Tell a screen reader what was written, once nothing more is due.

import { allAnswers, roleOf, store } from "./state.js";
import { summary } from "./support.js";

const MOST_READ_OUT = 2;

export function announceFinished(state) {
  if (!state.finished.length) return;
  const answers = allAnswers(state);
  if (answers.some(({ isDue }) => isDue)) return;
  const finished = new Set(state.finished.map(({ id, model }) => `${id} ${model}`));
  const news = answers.filter(({ card, model }) => finished.has(`${card.id} ${model}`));
  const text = news.length > MOST_READ_OUT ? count(news) : news.map((it) => readOut(it, state)).join(" ");
  store.update({ finished: [], announcement: { text } });
}

function count(answers) {
  const cards = (some) => new Set(some.map(({ card }) => card)).size;
  const failed = cards(answers.filter(({ failure }) => failure));
  return `Finished ${cards(answers)} photos.${failed ? ` ${failed} had an error.` : ""}`;
}

function readOut({ card, model, draft, failure }, state) {
  if (failure) return failure.message;
  const doubts = draft.sentences ? ` ${summary(draft.sentences)}.` : "";
  return `${card.photos[0].name}, ${roleOf(state, model) || model}: ${draft.paragraph}${doubts}`;
}
