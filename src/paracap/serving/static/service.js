// The calls to the service. Addresses are relative, so that the page works under a proxy's prefix.

const AT_ONCE = 4;
const TRIES_WHEN_BUSY = 5;

export const events = new EventTarget();
let authorization = {};
let running = 0;
const waiting = [];
const fieldsOf = {}; // The names that each model reads, where "" is the one that is served.

export function useToken(token) {
  // A header holds bytes, and the service compares them with UTF-8.
  authorization = { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token.trim()))}` };
}

export const state = () => noteFields("", call("page/state"));

export const challenger = () => noteFields("challenger", call("challenger", { method: "POST" }));

async function noteFields(model, answer) {
  fieldsOf[model] = (await answer).fields;
  return answer;
}

/** One item a request, so that each is shown when it is ready and none counts against another's limits. */
export async function caption({ photos, fields }, { length, model, signal }) {
  const body = new FormData();
  for (const photo of photos) body.append("images", photo);
  body.append("length", length);
  body.append("fields", JSON.stringify(Object.fromEntries(fields.filter(([name]) => fieldsOf[model]?.includes(name)))));
  const address = `caption?one_item=true&attention=true${model ? `&model=${model}` : ""}`;
  if (running >= AT_ONCE) await new Promise((resolve) => waiting.push(resolve));
  else running += 1;
  try {
    const [answer] = await call(address, { method: "POST", body, signal });
    if (answer.error) throw new Error(answer.error);
    return answer;
  } finally {
    if (waiting.length) waiting.shift()();
    else running -= 1;
  }
}

async function call(address, options = {}, tries = TRIES_WHEN_BUSY) {
  const response = await fetch(address, { ...options, headers: authorization }).catch(() => {
    throw new Error("The service does not answer. Check that it is running.");
  });
  if (response.status === 429 && tries > 1) {
    await new Promise((resolve) => setTimeout(resolve, 1000 * (Number(response.headers.get("Retry-After")) || 1)));
    return call(address, options, tries - 1);
  }
  if (response.status === 401) events.dispatchEvent(new Event("refused"));
  const body = await response.json().catch(() => null);
  if (body && (response.ok || Array.isArray(body))) return body;
  throw new Error(body?.error ? `${body.error} ${body.mend}` : `The service answered ${response.status}.`);
}
