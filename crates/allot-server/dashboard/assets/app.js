// Shows the page that the address names, and keeps it up to date.

import { ApiError, call, node, now, signIn } from "./api.js";
import { placeCharts } from "./chart.js";
import { element, find, h, patch, visible } from "./dom.js";
import * as format from "./format.js";
import health from "./pages/health.js";
import item from "./pages/item.js";
import overrides from "./pages/overrides.js";
import overview from "./pages/overview.js";
import regions from "./pages/regions.js";
import rules from "./pages/rules.js";
import shadow from "./pages/shadow.js";
import why from "./pages/why.js";
import { empty, field, form, href } from "./widgets.js";

const REFRESH_MS = 2000;
/** A page that is slow to answer is asked less often, so that open tabs cannot load a node. */
const REST_PER_WORK = 5;

const LISTED = Object.entries({ "": overview, why, rules, shadow, overrides, regions, health });
const PAGES = new Map([...LISTED, ["item", item]]);

/** @type {Page} */
const missing = {
  title: "No such page",
  head: () => false,
  body: async () => empty("There is no such page.", "Pick one above."),
};

let [turn, timer, isPaused, updatedAt] = [0, 0, false, 0];

function route() {
  const [, name = "", query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { name, page: PAGES.get(name) ?? missing, query: new URLSearchParams(query) };
}

function navigate() {
  const { name, page, query } = route();
  document.title = `${page.title} · Allot`;
  const current = page === item ? "rules" : name;
  const links = LISTED.map(([to, { title }], index) =>
    element(
      "a",
      { href: href(to), "aria-current": to === current && "page", "aria-keyshortcuts": index + 1 },
      title,
    ),
  );
  patch(find("#pages"), links);
  patch(find("#head"), page.head(query));
  document.querySelectorAll("form").forEach((form) => form.reset());
  patch(find("#problem"), false);
  patch(find("#body"), h("p.muted.loading", "Loading…"));
  if (document.activeElement === document.body) find("main").focus({ preventScroll: true });
  if (page === why && !query.get("key")) find("#head input").focus();
  updatedAt = 0;
  refresh();
}

async function refresh() {
  clearTimeout(timer);
  const [{ page, query }, ownTurn, started] = [route(), ++turn, performance.now()];
  const greet = node.region ? Promise.resolve() : call("UsageService/ListEdges");
  const outcome = await greet
    .then(() => page.body(query))
    .then(
      (body) => ({ body }),
      (/** @type {Error} */ error) => ({ error }),
    );
  if (ownTurn !== turn) return;
  if ("body" in outcome) {
    patch(find("#body"), outcome.body);
    updatedAt = now();
  } else if (!updatedAt) {
    patch(find("#body"), false);
  }
  placeCharts();
  patch(find("#problem"), "error" in outcome && problem(outcome.error));
  find("#body").classList.toggle("outdated", "error" in outcome);
  Object.assign(find("#region"), { textContent: visible(node.region), hidden: !node.region });
  showLiveness();
  const rest = Math.max(REFRESH_MS, "body" in outcome ? REST_PER_WORK * (performance.now() - started) : 0);
  if (!isPaused && !document.hidden) timer = window.setTimeout(refresh, Math.min(rest, 10 * REFRESH_MS));
}

/** @param {Error} error */
function problem(error) {
  if (error instanceof ApiError && (error.status === 401 || error.status === 403)) {
    const input = field("Token", { type: "password", name: "token", autocomplete: "off", required: "" });
    return h(
      "div.notice.warn",
      h("strong", "Sign in. "),
      `The node said: ${error.message}`,
      form("Sign in", input),
    );
  }
  const shown = updatedAt ? ` What is below is from ${format.time(updatedAt)}.` : "";
  return h(
    "div.notice.bad",
    h(
      "strong",
      error.message.replace(/^./, (first) => first.toUpperCase()),
    ),
    shown,
  );
}

function showLiveness() {
  const state = isPaused ? "Paused" : find("#problem").hasChildNodes() ? "Retrying" : "Live";
  Object.assign(find("#live"), { textContent: state, className: state.toLowerCase() });
}

function togglePause() {
  isPaused = !isPaused;
  clearTimeout(timer);
  showLiveness();
  if (!isPaused) refresh();
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const fields = Object.fromEntries(
    [...new FormData(/** @type {HTMLFormElement} */ (event.target))].map(([name, value]) => [
      name,
      String(value),
    ]),
  );
  if (fields.token !== undefined) {
    signIn(fields.token);
  } else {
    const { name, query } = route();
    location.hash = href(name, { ...Object.fromEntries(query), ...fields });
  }
  refresh();
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target instanceof HTMLInputElement) {
    if (event.key === "Escape") find("main").focus();
    return;
  }
  const [to] = event.key === "/" ? ["why"] : (LISTED[Number(event.key) - 1] ?? []);
  if (event.key === "p") togglePause();
  if (to === undefined) return;
  event.preventDefault();
  location.hash = href(to);
  if (to === "why") document.querySelector("input")?.focus();
});

setInterval(() => {
  for (const shown of document.querySelectorAll("[data-until]")) {
    patch(shown, format.span(Date.parse(shown.getAttribute("data-until") ?? "") - now()));
  }
}, 1000);

find("#live").addEventListener("click", togglePause);
document.addEventListener("visibilitychange", () => document.hidden || isPaused || refresh());
window.addEventListener("hashchange", navigate);
navigate();
