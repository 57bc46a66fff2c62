// Draw the page from the state.

import { byId, hasChanged, joined, set, setText } from "../page/dom.js";
import { doubts, showItem } from "./item.js";
import { showSearch } from "./search.js";
import { canAccept, canChange, canReject, canUndo, isAtWork, isFree, needsName, outcome } from "./state.js";

const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function showPage(state) {
  const isOpen = isAtWork(state) && Boolean(state.progress);
  setText(byId("problem"), problems(state).filter(Boolean).join("\n"));
  setText(byId("remarks"), state.last?.remarks?.join(" ") ?? "");
  set(byId("login"), { hidden: !state.needsToken });
  set(byId("welcome"), { hidden: !needsName(state) });
  for (const id of ["standing", "tools", "actions"]) set(byId(id), { hidden: !isOpen });
  set(byId("item"), { hidden: !(isOpen && state.item) });
  set(byId("idle"), { hidden: !isOpen || Boolean(state.item) });
  setText(byId("rename").firstElementChild, state.reviewer);
  if (isOpen) showWork(state);
  showDialog(byId("search"), isOpen && state.search);
  showDialog(byId("erasing"), isOpen && state.isErasing);
  placeFocus(state);
}

function showWork(state) {
  showProgress(state.progress);
  showSearch(state);
  showActions(state);
  if (state.item) showItem(state);
  else showIdle(state);
  setText(byId("erasing").querySelector("bdi"), state.item?.name ?? "");
  if (hasChanged(byId("status"), state.item)) byId("status").textContent = announcement(state);
}

function problems({ needsToken, hasToken, outage, request, problem, progress }) {
  if (needsToken) return [hasToken && "That is not the token."];
  const kept = request?.body ? "Your decision is not saved yet, and is sent until it is." : "What you type is kept.";
  return [outage && `${outage} ${kept}`, problem?.text, progress?.failure];
}

function showProgress({ decided, waiting, left_out: leftOut }) {
  const unusable = leftOut ? ` · ${number(leftOut)} left out (see the terminal)` : "";
  setText(byId("counts"), `${number(decided)} reviewed · ${number(waiting)} waiting${unusable}`);
  set(byId("progress"), { max: decided + waiting || 1, value: waiting ? decided : decided || 1 });
}

function showActions(state) {
  const { item, last, work } = state;
  const enable = (id, isEnabled, hidden = !item) => set(byId(id), { hidden, ariaDisabled: String(!isEnabled) });
  enable("accept", canAccept(state));
  enable("edit", canChange(state));
  enable("reject", canReject(state), !item?.model);
  enable("skip", isFree(state));
  enable("undo", canUndo(state), false);
  setText(byId("accept").firstElementChild, item && outcome(state) === "approve" ? "Approve" : "Save edit");
  setText(byId("accept").lastElementChild, work?.isTyped ? "Ctrl+Enter" : "A");
  setText(byId("skip").firstElementChild, item?.status === "waiting" ? "Skip" : "Next");
  if (hasChanged(byId("last"), last)) byId("last").replaceChildren(...joined(last ? [last.verb, last.name] : [], " "));
}

function showIdle(state) {
  const [heading, detail] = byId("idle").children;
  const [headline, advice] = whyIdle(state);
  setText(heading, headline);
  setText(detail, advice);
  set(byId("revisit"), { hidden: !(state.skipped.length && state.progress.waiting) });
}

function whyIdle({ progress: { waiting, decided, is_drafting: isDrafting, failure }, skipped }) {
  const search = "Search finds any item, and you can correct its text.";
  if (!waiting) return [decided ? "Everything is reviewed" : "Nothing waits for review", search];
  if (failure) return ["There is no draft to review", search];
  if (isDrafting) return ["The model is writing the next draft…", "It shows here as soon as it is ready."];
  const held = skipped.length ? "You skipped them, or others have them open." : "Other reviewers have them open.";
  return [`${counted(waiting, "item")} left`, held];
}

function announcement(state) {
  const { last, item } = state;
  const now = item ? `${item.name}: ${item.text} ${doubts(item)}` : whyIdle(state)[0];
  return `${last ? `${last.verb} ${last.name}. ` : ""}${now}`.trim();
}

function showDialog(dialog, isOpen) {
  if (isOpen && !dialog.open) dialog.showModal();
  if (!isOpen && dialog.open) dialog.close();
}

/** The focus never stays on what has gone, or in the text of an item that the reviewer has not chosen to edit. */
function placeFocus(state) {
  const active = document.activeElement;
  const isNewItem = hasChanged(byId("name"), state.item?.id);
  if (hasChanged(byId("typed"), state.focus) && state.focus) return byId(state.focus.id).focus();
  const isLost = active === document.body || !active.checkVisibility() || (isNewItem && byId("item").contains(active));
  if (!isLost) return undefined;
  const text = state.last?.isUndo ? [] : [byId("typed")]; // The next key may be another Undo.
  const places = [byId("token"), byId("reviewer"), ...text, byId("name"), byId("idle").firstElementChild];
  return places.find((it) => it.checkVisibility())?.focus({ preventScroll: true });
}
