// Calls to the node that served the page.

const TOKEN = "allot-token";
/** Longer than a node waits for its leader. */
const PATIENCE_MS = 15_000;

/** An outage is when people look, so every read of the catalog accepts the node's own copy. */
export const STALE_IS_FINE = { allow_stale: true };

export class ApiError extends Error {
  /** @param {number} status Zero if nothing answered. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** What the last answer about usage said of the node. */
export const node = { region: "", clockOffsetMs: 0 };

/** By the node's clock, since the reader's may be wrong. */
export function now() {
  return Date.now() + node.clockOffsetMs;
}

/** It is kept for this tab only. @param {string} token */
export function signIn(token) {
  sessionStorage.setItem(TOKEN, encodeURIComponent(token.trim()));
}

/**
 * @template {keyof Api} Method
 * @param {Method} method @param {object} [request] @returns {Promise<Api[Method]>}
 */
export async function call(method, request = {}) {
  const token = sessionStorage.getItem(TOKEN);
  const response = await fetch(`api/v1/${method}`, {
    method: "POST",
    headers: {
      "content-type": "application/json",
      ...(token && { authorization: `Bearer ${decodeURIComponent(token)}` }),
    },
    body: JSON.stringify(request),
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch(() => {
    throw new ApiError(
      0,
      "This node does not answer. Every node of the region serves this page, so try another.",
    );
  });
  const isJson = response.headers.get("content-type") === "application/json";
  const answer = isJson ? await response.json() : { message: (await response.text()).trim() };
  if (!response.ok) throw new ApiError(response.status, answer.message);
  if (answer.coverage) {
    node.region = answer.coverage.region;
    node.clockOffsetMs = Date.parse(answer.coverage.now) - Date.now();
  }
  return answer;
}

/**
 * Every page of a list.
 * @template {"AdminService/ListItems" | "AdminService/GetHistory" | "AdminService/ListOverrides"} Method
 * @param {Method} method @param {object} request @returns {Promise<Api[Method][]>}
 */
export async function pages(method, request) {
  /** @type {Api[Method][]} */
  const answers = [];
  let page_token = "";
  do {
    /** @type {Api[Method]} */
    const answer = await call(method, { ...request, options: STALE_IS_FINE, page_token });
    answers.push(answer);
    page_token = answer.next_page_token;
  } while (page_token);
  return answers;
}

/** @param {object} request */
export async function items(request) {
  return (await pages("AdminService/ListItems", request)).flatMap((page) => page.items);
}

/** @param {object} request */
export async function overrides(request) {
  return (await pages("AdminService/ListOverrides", request)).flatMap((page) => page.overrides);
}
