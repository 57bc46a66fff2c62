// Send what the state asks for, until the server answers. A decision keeps its id, so it counts once however often.

import { NO_ANSWER, call } from "../page/service.js";
import { isAtWork, saveWork, savedWork, store } from "./state.js";

const POLL_MILLISECONDS = 1000;
const TIMEOUT_MILLISECONDS = 30_000;
const [NO_TOKEN, GONE, CONFLICT] = [401, 404, 409];
const NOT_DONE = { decide: "Not saved.", undo: "Not undone.", erase: "Not erased." };

let sent = null; // The request that awaits its answer, or its next try.
let searched = null;
let isPolling = false;

function post(route, body, options) {
  const [headers, signal] = [{ "Content-Type": "application/json" }, AbortSignal.timeout(TIMEOUT_MILLISECONDS)];
  return call(`api/${route}`, { method: "POST", headers, signal, body: JSON.stringify(body), ...options });
}

/** For each kind of request, the change that its answer makes to the state. */
const ANSWERED = {
  next: (_, answer) => showing(answer),
  open: (_, answer) => showing(answer),

  decide({ body, step }, answer) {
    saveWork(step.item, null);
    const saved = { digest: body.digest, follows: body.id };
    return { ...showing(answer), history: [...store.state.history, { ...step, saved }], last: step };
  },

  undo({ body, step }) {
    saveWork(step.item, step.work);
    // The undo is now the item's last entry, which undoing the decision before it must name.
    const isEarlier = (it) => it.item === step.item && it.saved;
    const follow = (it) => (isEarlier(it) ? { ...it, saved: { ...it.saved, follows: body.id } } : it);
    const history = store.state.history.slice(0, -1).map(follow);
    const last = { verb: "Undid your decision on", name: step.name, isUndo: true };
    return { request: { kind: "open", item: step.item, sampled: step.sampled }, history, last };
  },

  erase({ body: { item }, name }, { remarks }) {
    saveWork(item, null);
    const history = store.state.history.filter((step) => step.item !== item);
    const last = { verb: "Erased the reviews of", name, remarks };
    return { request: { kind: "next" }, history, last };
  },
};

function showing({ item, upcoming }) {
  const [work, { problem }] = [item?.is_ready ? savedWork(item.id) : null, store.state];
  return {
    request: null,
    item,
    upcoming,
    // If the text has changed under the reviewer's changes, they stay as a text of their own.
    work: work && work.base !== item.text ? { ...work, base: item.text, struck: [], isTyped: true } : work,
    photos: [],
    photoAt: 0,
    isSeen: false,
    problem: problem?.item && problem.item !== item?.id ? null : problem,
  };
}

function refused(request, { status, message }) {
  const { history } = store.state;
  if (status === NO_TOKEN) return { needsToken: true };
  if (status === NO_ANSWER) return { outage: message };
  const item = request.body?.item;
  const dropped = request.kind === "undo" && [GONE, CONFLICT].includes(status) && { history: history.slice(0, -1) };
  const said = request.body ? `${NOT_DONE[request.kind]} ${message}` : message;
  const text = request.kind === "decide" && savedWork(item) ? `${said} Your text is kept below.` : said;
  // After a reload, the item is not on the page yet.
  const isUnshown = request.kind === "decide" && store.state.item?.id !== item;
  const again = status === CONFLICT || isUnshown ? { kind: "open", item, sampled: request.step?.sampled } : null;
  const onward = request.kind === "open" && status === GONE ? { kind: "next" } : null;
  return { request: again ?? onward, problem: { text, item: status < 500 ? item : null }, outage: "", ...dropped };
}

export async function sendRequest(state) {
  const { request, page, skipped } = state;
  if (!request || request === sent || !isAtWork(state)) return;
  sent = request;
  const route = request.kind === "undo" ? "decide" : request.kind;
  try {
    const answer = await post(route, request.body ?? { page, skipped, item: request.item, sampled: request.sampled });
    const solved = request.body && { problem: null };
    store.update({ ...ANSWERED[request.kind](request, answer), progress: answer.progress, outage: "", ...solved });
  } catch (error) {
    store.update(refused(request, error));
    if (error.status === NO_TOKEN) sent = null;
    if (error.status === NO_ANSWER) setTimeout(retry, POLL_MILLISECONDS);
  }
}

function retry() {
  sent = null;
  sendRequest(store.state);
}

/** One at a time, since each reads every item. */
export async function sendSearch({ search }) {
  if (!search || search.words === search.answered || searched) return;
  searched = search;
  const found = await post("search", { words: search.words }).then(
    (results) => ({ results, failure: "" }),
    (error) => ({ results: [], failure: error.message }),
  );
  searched = null;
  if (store.state.search) store.update({ search: { ...store.state.search, ...found, answered: search.words } });
}

/** Keep the item from other reviewers, or ask again for one that was not drafted yet. */
async function poll() {
  const { page, item, skipped, request } = store.state;
  if (request || isPolling || !isAtWork(store.state)) return;
  const route = item?.is_ready ? "hold" : item ? "open" : "next";
  isPolling = true;
  const change = await post(route, { page, skipped, item: item?.id, sampled: item?.sampled }).then(
    (answer) => ({ progress: answer.progress, outage: "", ...(answer.item?.is_ready && showing(answer)) }),
    (error) => refused({ kind: route }, error),
  );
  isPolling = false;
  if (store.state.item === item && !store.state.request) store.update(change);
}

export function keepInTouch() {
  setInterval(poll, POLL_MILLISECONDS);
  addEventListener("pagehide", () => post("hold", { page: store.state.page }, { keepalive: true }).catch(() => null));
}
