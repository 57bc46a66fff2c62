// What a reviewer can do. Each only changes the state.

import { useToken } from "../page/service.js";
import * as rules from "./state.js";
import { currentText, newId, saveWork, store } from "./state.js";

/** The action, for the states that allow it. */
const when = (isAllowed, action) => (...given) => isAllowed(store.state) && action(store.state, ...given);

const asSeen = ({ id, digest, follows }) => ({ item: id, digest, follows });

function decide(state, action, verb) {
  const { item, work, reviewer, page, skipped } = state;
  const [{ model, draft, sampled }, text] = [item, currentText(state)];
  const body = { ...asSeen(item), id: newId(), reviewer, action, model, draft, sampled, text, then: { page, skipped } };
  store.update({ request: { kind: "decide", body, step: { item: item.id, name: item.name, sampled, verb, work } } });
}

export const accept = when(rules.canAccept, (state) => {
  decide(state, "accept", rules.outcome(state) === "approve" ? "Approved" : "Saved");
});

export const reject = when(rules.canReject, (state) => decide(state, "reject", "Rejected"));

/** With no item left, it goes back to those that were skipped. */
export const skip = when(rules.isFree, ({ item, skipped, history }) => {
  const request = { kind: "next" };
  if (!item) return store.update({ request, skipped: [] });
  if (item.status !== "waiting") return store.update({ request, last: null });
  const step = { item: item.id, name: item.name, sampled: item.sampled, verb: "Skipped" };
  return store.update({ request, skipped: [...skipped, item.id], history: [...history, step], last: step });
});

export const undo = when(rules.canUndo, ({ history, skipped, reviewer }) => {
  const step = history.at(-1);
  if (step.saved) {
    const body = { ...step.saved, item: step.item, id: newId(), reviewer, action: "undo" };
    return store.update({ request: { kind: "undo", step, body } });
  }
  return store.update({
    request: { kind: "open", item: step.item, sampled: step.sampled },
    skipped: skipped.filter((id) => id !== step.item),
    history: history.slice(0, -1),
    last: { verb: "Went back to", name: step.name, isUndo: true },
  });
});

export const askToErase = when(rules.canErase, () => store.update({ isErasing: true }));

export const erase = when(rules.canErase, ({ item }) => {
  store.update({ isErasing: false, request: { kind: "erase", body: asSeen(item), name: item.name } });
});

export const openItem = when(rules.isFree, (_, item) => {
  store.update({ search: null, request: { kind: "open", item } });
});

function change({ item, work }, changes) {
  const next = changes && { base: item.text, text: item.text, struck: [], isTyped: false, ...work, ...changes };
  store.update({ work: next });
  saveWork(item.id, next?.text === item.text ? null : next);
}

export const edit = when(rules.canChange, (state) => {
  change(state, { isTyped: true });
  store.update({ focus: { id: "typed" } });
});

export const type = when(rules.canChange, (state, text) => change(state, { text }));
export const discard = when(rules.canChange, (state) => change(state, null));

/** Strike a sentence out, or put it back. What was typed around it stays. */
export const strike = when(rules.canChange, (state, at) => {
  const [{ sentences }, before, text] = [state.item, state.work?.struck ?? [], currentText(state)];
  if (at >= sentences.length) return;
  const struck = before.includes(at) ? before.filter((it) => it !== at) : [...before, at];
  const without = (gone) => sentences.map((it, place) => (gone.includes(place) ? "" : it.text)).join("").trim();
  const [whole, bare] = [sentences[at].text, sentences[at].text.trim()];
  if (text.trim() === without(before)) change(state, { struck, text: without(struck) });
  else if (before.includes(at)) change(state, { struck, text: `${text.trimEnd()} ${bare}` });
  else if (text.includes(bare)) change(state, { struck, text: text.replace(text.includes(whole) ? whole : bare, "") });
});

export const viewPhoto = (photoAt) => store.update({ photoAt });
export const nextPhoto = when(({ item }) => item, ({ item, photoAt }) => viewPhoto((photoAt + 1) % item.photos));

export const search = when(rules.isAtWork, (state, words) => {
  store.update({ search: { results: [], ...state.search, words } });
});

export const rename = (reviewer) => store.update({ reviewer: reviewer.trim(), isRenaming: false });

export function logIn(token) {
  useToken(token);
  store.update({ needsToken: false, hasToken: true });
}
