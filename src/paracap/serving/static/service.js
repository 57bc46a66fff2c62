// Calls to the service. Addresses are relative, so that a page works under a proxy's prefix.

export const NO_ANSWER = 0;

let authorization = {};

export function useToken(token) {
  // A header holds bytes, and the service compares them with UTF-8.
  authorization = { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token.trim()))}` };
}

/** Returns the answer's JSON, or throws an error with the `status`. */
export async function call(address, options) {
  const response = await send(address, options);
  const body = await response?.json().catch(() => null);
  if (body && (response.ok || Array.isArray(body))) return body;
  if (body?.mend) throw failure(response.status, `${body.error} ${body.mend}`);
  if (response?.status >= 400 && response.status < 500) {
    throw failure(response.status, `The service, or a proxy before it, answered ${response.status}.`);
  }
  // A proxy's own 502 or 504 means the same as a connection that was refused or cut.
  throw failure(NO_ANSWER, "The service does not answer. Check that it is running.");
}

/** An image's own request could not carry the token. Returns null if it cannot be had. */
export async function fetchFile(address) {
  const response = await send(address);
  return response?.ok ? response.blob().catch(() => null) : null;
}

function send(address, options) {
  return fetch(address, { ...options, headers: { ...options?.headers, ...authorization } }).catch(() => null);
}

const failure = (status, message) => Object.assign(new Error(message), { status });
