// Draw the page from the state.

import { typeField } from "./actions.js";
import { showCard } from "./card.js";
import { byId, hasChanged, set, setText, showList } from "./dom.js";
import { showInputs } from "./fields.js";
import { allAnswers, chosenLength, readsSeveralPhotos, shownCards, shownFields, takesPhotos } from "./state.js";

export function showPage(state) {
  const needsToken = state.service?.trusted === false;
  const wrongToken = needsToken && state.isTokenWrong ? "That is not the service's token." : "";
  setText(byId("model"), serving(state));
  setText(byId("problem"), state.outage || wrongToken || (state.service?.problem ?? ""));
  set(byId("editor"), { hidden: !takesPhotos(state) });
  set(byId("login"), { hidden: !needsToken });
  if (hasChanged(byId("login"), needsToken) && needsToken) byId("token").focus();
  showControls(state);
  showCards(state);
  showBar(state);
  if (hasChanged(byId("status"), state.announcement)) byId("status").textContent = state.announcement?.text ?? "";
}

function serving({ service, outage }) {
  if (outage || !service?.model) return "";
  if (service.champion === service.model) return `Serving ${service.model}, the champion`;
  return `Serving ${service.model}${service.champion ? `. The champion is ${service.champion}` : ""}`;
}

function showControls(state) {
  const [fields, isValid, { longest }] = [shownFields(state), chosenLength(state) !== null, state.served];
  const hint = `Give a whole number of words${longest < Infinity ? ` from 1 to ${longest}` : ""}, or leave it blank.`;
  set(byId("known"), { hidden: !fields.length });
  showInputs(byId("fields"), fields, typeField);
  set(byId("length"), { value: state.length, ariaInvalid: String(!isValid) });
  setText(byId("length-problem"), isValid ? "" : `Nothing is written at this length. ${hint}`);
  set(byId("one-item"), { checked: state.isOneItem });
  set(byId("one-item").parentNode, { hidden: !readsSeveralPhotos(state) });
  set(byId("compare"), { checked: state.isComparing });
  setText(byId("challenger"), state.isComparing && !state.outage ? whyNotCompared(state) : "");
}

function whyNotCompared({ challenger, served }) {
  if (!challenger) return "Loading the challenger…";
  if (!challenger.ready) return challenger.detail;
  return challenger.model === served.model ? `There is nothing to compare: ${served.model} is served already.` : "";
}

function showCards(state) {
  const [cards, answers] = [shownCards(state), allAnswers(state)];
  const left = answers.filter(({ isDue }) => isDue).length;
  setText(byId("left"), left ? `Left to write: ${left}` : "");
  set(byId("retry"), { hidden: answers.filter(({ failure }) => failure?.isFinal).length < 2 });
  set(byId("clear"), { hidden: !cards.length });
  set(byId("pointing"), { hidden: !answers.some(({ draft }) => draft?.attention.weights) });
  showList(byId("cards"), "card", cards, (element, card) => showCard(element, card, state), ({ id }) => id);
}

function showBar({ notice, removals }) {
  const count = removals.flat().length;
  setText(byId("notice"), notice || (count ? `Removed ${count} ${count === 1 ? "item" : "items"}.` : ""));
  set(byId("undo"), { hidden: !count });
}
