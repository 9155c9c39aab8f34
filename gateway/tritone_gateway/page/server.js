// Calls the server that this page came from, and says in plain words why a call failed.

/** The address of one of this server's routes, which a proxy may have put under a prefix. */
export function urlOf(path) {
  return new URL(path, location).href;
}

/** Returns a route's JSON. An error that it throws has a message for the page's user. */
export async function ask(path, key, { method = "GET", body } = {}) {
  const headers = keyHeaders(key);
  let response;
  try {
    response = await fetch(path, { method, headers, body });
  } catch {
    throw new Error("The server cannot be reached. It may have stopped.");
  }

  if (!response.ok) throw new Error(asSentence(await causeOf(response)));
  return response.json();
}

export function keyHeaders(key) {
  if (!/^[!-~]*$/.test(key)) throw new Error("An API key is plain ASCII, with no spaces.");
  return key ? { authorization: `Bearer ${key}` } : {};
}

/** Returns the cause that a refusal gives, in our shape or in OpenAI's, or else its status. */
export async function causeOf(response) {
  const body = await response.json().catch(() => null);
  const cause = body?.error?.message ?? body?.detail;
  if (typeof cause === "string") return cause.slice(0, 300);
  return `the answer was ${response.status} ${response.statusText}`.trim();
}

export function asSentence(text) {
  const capitalised = text.charAt(0).toUpperCase() + text.slice(1);
  return /[.?!]$/.test(capitalised) ? capitalised : `${capitalised}.`;
}
