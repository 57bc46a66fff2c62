// One state, which is replaced and never changed, and the functions that follow it.

export function createStore(initial) {
  const listeners = [];
  let state = initial;
  let notified = null;

  function notify() {
    notified = null;
    for (const listener of listeners) listener(state);
  }

  return {
    get state() {
      return state;
    },
    subscribe: (listener) => listeners.push(listener),
    /** Resolves once the change is shown. Listeners run later, since drawing fires events that update in turn. */
    update(change) {
      state = { ...state, ...change };
      return (notified ??= Promise.resolve().then(notify));
    },
  };
}
