// Ask for each paragraph that is due, and withdraw each request that no longer is.

import { requireReadable } from "./files.js";
import { call, NO_ANSWER } from "./service.js";
import { allAnswers, awaited, store, writers } from "./state.js";
import { refresh } from "./watch.js";

const AT_ONCE = 4;
// A request is then reported and not ended, since a large model on a busy CPU may need longer.
export const OVERDUE_SECONDS = 30;
// A restart cuts a request once. One that is cut every time may itself be the cause.
const MAX_CUTS = 3;
const ALWAYS_CUT = "The connection is lost whenever this photo is sent. The service's log may say why.";
const CUT = [NO_ANSWER, 408];
const NOT_YET = [401, 429, 503];

export function sendRequests(state) {
  const due = allAnswers(state).filter(({ isDue }) => isDue);
  // A host that went away closes no connection, so its requests would hold their places for good.
  const isLost = (request) => request.isOverdue && state.outage;
  const kept = due.filter(({ request, length }) => request && request.length === length && !isLost(request));
  const withdrawn = state.requests.filter((request) => !kept.some((it) => it.request === request));
  for (const request of withdrawn) request.controller.abort();
  const room = state.isPaused || awaited(state) ? 0 : AT_ONCE - kept.length;
  const sent = due.filter((it) => !kept.includes(it)).slice(0, room);
  if (!withdrawn.length && !sent.length) return;
  store.update({ requests: [...kept.map(({ request }) => request), ...sent.map(send)] });
}

function send(answer) {
  const controller = new AbortController();
  const replace = (change) => store.state.requests.flatMap((it) => (it.controller === controller ? change(it) : it));
  const markOverdue = () => store.update({ requests: replace((it) => ({ ...it, isOverdue: true })) });
  const timer = setTimeout(markOverdue, 1000 * OVERDUE_SECONDS);
  write(answer, controller.signal).then(({ draft, failure }) => {
    clearTimeout(timer);
    if (controller.signal.aborted) return;
    const { cards, finished, isPaused } = store.state;
    const [{ id }, willRetry] = [answer.card, Boolean(failure && !failure.isFinal)];
    store.update({
      requests: replace(() => []),
      cards: cards.map((it) => (it.id !== id ? it : draft ? withDraft(it, draft) : withFailure(it, failure))),
      finished: willRetry ? finished : [...finished, { id, model: (draft ?? failure).model }],
      isPaused: isPaused || willRetry,
    });
  });
  return { id: answer.card.id, model: answer.model, length: answer.length, controller, isOverdue: false };
}

/** Returns a `draft` or a `failure`. */
async function write({ card, model, length, writer, failure }, signal) {
  try {
    const draft = await caption(card, writer, length, signal);
    if (draft.model !== model) await refresh(); // The alias has just moved.
    return { draft };
  } catch ({ status, message }) {
    const cuts = (failure?.cuts ?? 0) + Number(CUT.includes(status));
    const hasLostAlias = writer.isChallenger && status === 404;
    const isFinal = CUT.includes(status) ? cuts >= MAX_CUTS : !NOT_YET.includes(status) && !hasLostAlias;
    return { failure: { model, length, message: cuts >= MAX_CUTS ? ALWAYS_CUT : message, cuts, isFinal } };
  }
}

/** One item a request, so that each is shown when it is ready and none counts against another's limits. */
async function caption(card, writer, length, signal) {
  const photos = card.photos.slice(0, writer.photos);
  const fields = card.fields.filter(([name]) => writer.fields.includes(name));
  const body = new FormData();
  for (const photo of photos) body.append("images", photo);
  body.append("length", length);
  body.append("fields", JSON.stringify(Object.fromEntries(fields)));
  const address = `caption?one_item=true&attention=true${writer.isChallenger ? "&model=challenger" : ""}`;
  const [answer] = await call(address, { method: "POST", body, signal }).catch(async (error) => {
    if (error.status === NO_ANSWER && !signal.aborted) await requireReadable(photos);
    throw error;
  });
  if (answer.error) throw new Error(answer.error);
  const unread = [
    ...card.photos.slice(writer.photos).map(({ name }) => name),
    ...card.fields.filter((field) => !fields.includes(field)).map(([name]) => name),
  ];
  return { ...answer, length, unread, isCompared: Boolean(writer.isChallenger) };
}

/** A version that is no longer served cannot follow a new length, so its paragraph goes when another has. */
function withDraft(card, draft) {
  const stays = (old) => old.length === draft.length || writers(store.state).some(({ model }) => model === old.model);
  const drafts = [...without(card.drafts, draft).filter(stays), draft];
  return { ...card, drafts, failures: without(card.failures, draft) };
}

const withFailure = (card, failure) => ({ ...card, failures: [...without(card.failures, failure), failure] });

const without = (all, { model }) => all.filter((it) => it.model !== model);
