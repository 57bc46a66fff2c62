// Draw one item with its paragraphs.

import { copy, point, remove, retry } from "./actions.js";
import { hasChanged, joined, set, setText, showList } from "./dom.js";
import { showValues } from "./fields.js";
import { showParagraph } from "./paragraph.js";
import { showPhoto } from "./photo.js";
import { OVERDUE_SECONDS } from "./queue.js";
import { answersOf, awaited, roleOf } from "./state.js";
import { showSupport } from "./support.js";

export function showCard(element, card, state) {
  const answers = answersOf(state, card).map((answer) => describe(answer, state));
  // A folder makes thousands of cards, of which one changes at a time.
  if (!hasChanged(element, card, ...answers.flatMap(Object.values))) return;
  const [[{ name }], title] = [card.photos, element.querySelector("h2")];
  const pointed = answers.find(({ lit }) => lit >= 0);
  set(element, { id: card.id, ariaLabel: name });
  showPhoto(element.querySelector("figure"), { name, url: card.url }, pointed?.draft.attention, pointed?.lit);
  if (hasChanged(title, card.photos)) title.replaceChildren(...joined(card.photos.map((it) => it.name), ", "));
  showValues(element.querySelector(".given"), card.fields);
  set(element.querySelector(".remove"), { ariaLabel: `Remove ${name}`, onclick: () => remove([card]) });
  const show = (it, answer) => showAnswer(it, answer, card);
  showList(element.querySelector(".answers"), "answer", answers, show, ({ model }) => model);
}

function describe(answer, state) {
  const { model, draft, failure, request, isDue } = answer;
  return {
    model,
    draft,
    isDue,
    heading: [roleOf(state, model), model].filter(Boolean).join(" · "),
    progress: progress(answer, state),
    isStuck: Boolean(failure?.isFinal || request?.isOverdue),
    lit: draft && state.pointed?.draft === draft ? state.pointed.at : -1,
    isCopied: state.copied === draft,
  };
}

function progress({ draft, failure, request, isDue }, state) {
  const kept = draft ? " This paragraph is from before the length changed." : "";
  if (!isDue) return failure ? `${failure.message}${kept}` : "";
  if (awaited(state)) return `Waiting for ${awaited(state)}…${kept}`;
  if (request?.isOverdue) return `No answer in ${OVERDUE_SECONDS} s. The service is slow or stuck.${kept}`;
  if (request) return `Writing…${kept}`;
  return `${failure ? `${failure.message} Retrying…` : "Waiting its turn…"}${kept}`;
}

function showAnswer(element, answer, card) {
  const [{ model, draft }, { name }] = [answer, card.photos[0]];
  const [heading, paragraph, support, aside, status, buttons] = element.children;
  const [copyButton, retryButton] = buttons.children;
  set(element, { ariaBusy: String(answer.isDue) });
  setText(heading, answer.heading);
  showParagraph(paragraph, draft, answer.lit, (at) => point(draft, at));
  if (hasChanged(support, draft)) showSupport(support, draft?.sentences ?? []);
  const unread = draft?.unread.length ? `This version did not read: ${draft.unread.join(", ")}.` : "";
  setText(aside, [draft?.attention.why_none, unread].filter(Boolean).join(" "));
  setText(status, answer.progress);
  status.classList.toggle("problem", answer.isStuck);
  set(copyButton, {
    hidden: !draft,
    textContent: answer.isCopied ? "Copied" : "Copy",
    ariaLabel: `Copy the draft for ${name} by ${model}`,
    onclick: () => copy(draft, paragraph),
  });
  set(retryButton, {
    hidden: !answer.isStuck,
    ariaLabel: `Try again with ${name}`,
    onclick: () => {
      heading.focus(); // This button is about to go.
      retry([card]);
    },
  });
}
