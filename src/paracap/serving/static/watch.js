// Keep asking the service what it serves, since an alias moves and a service restarts while the page is idle.

import { call } from "./service.js";
import { allAnswers, store } from "./state.js";

const POLL_MILLISECONDS = 2000;
const TIMEOUT_MILLISECONDS = 10_000;

export const refreshService = poller(async (signal) => {
  try {
    const service = await call("page/state", { signal });
    return { service, outage: "", isPaused: false, ...(service.model && { served: service }) };
  } catch (error) {
    return { outage: error.message };
  }
});

export const refreshChallenger = poller(async (signal) => {
  if (!store.state.isComparing) return null;
  // A slow load times out here and goes on there. Any other failure shows in the service's own state.
  const challenger = await call("challenger", { method: "POST", signal }).catch(() => null);
  return challenger && store.state.isComparing ? { challenger } : null;
});

export const refresh = () => Promise.all([refreshService(), refreshChallenger()]);

/** Returns a function that asks now, and from then on at intervals. `ask` gives a change to the state, or null. */
function poller(ask) {
  let [asked, answered, timer] = [0, 0, undefined];
  return async function poll() {
    const turn = (asked += 1);
    const change = isInUse() ? await ask(AbortSignal.timeout(TIMEOUT_MILLISECONDS)) : null;
    if (turn < answered) return;
    answered = turn;
    clearTimeout(timer);
    timer = setTimeout(poll, POLL_MILLISECONDS);
    if (change) await store.update(change);
  };
}

/** A forgotten tab must not keep the challenger in memory. */
const isInUse = () => !document.hidden || allAnswers(store.state).some(({ isDue }) => isDue);
