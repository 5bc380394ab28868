// Requests to the server. URLs are relative, so the page works under any prefix.

// The token is kept in this variable alone: in no URL, cookie or storage.
let token = "";

export class ServerError extends Error {
  constructor(message = "the server can't be reached.", status = 0) {
    super(message);
    this.status = status;
  }
}

// Other characters are in no valid token, and fetch would throw as it does for an unreachable server.
export function setToken(text) {
  token = /^[!-~]+$/.test(text) ? text : "";
}

export async function fetchJson(url, options = {}) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(url, { headers, ...options }).catch(() => {
    throw new ServerError();
  });
  const body = await response.json().catch(() => null); // a proxy's error is not JSON
  if (response.ok && body) return body;
  throw new ServerError(body?.error ?? `the server answered ${response.status} with no result.`, response.status);
}

export function openSocket(parameters) {
  const hex = [...token].map((letter) => letter.charCodeAt(0).toString(16)).join("");
  const url = new URL(`stream?${new URLSearchParams(parameters)}`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  return new WebSocket(url, token ? ["lidframe", `token.${hex}`] : []);
}
