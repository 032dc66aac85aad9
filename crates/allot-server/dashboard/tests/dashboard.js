// Drives the dashboard of a real region in Chromium. `cargo test dashboard` starts the region, and runs this.
// The tests go in order, each from where the last one left the region.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { after, afterEach, test } from "node:test";
import { chromium } from "playwright-core";

/** @typedef {{ grpc: string, http: string, pid: number }} Server */
/** @type {{ program: string, rules: string, nodes: Server[], edges: Server[] }} */
const { program, rules, nodes, edges } = JSON.parse(process.env.ALLOT_FIXTURE ?? "");

const HOSTILE = '<script>alert(1)</script><img src=x onerror="alert(2)">\x1b[31m\n"two words"\u202e';

/** @param {string[]} words */
function allot(...words) {
  const addresses = nodes.map((node) => node.grpc).join(",");
  return execFileSync(program, [...words, "--addr", addresses, "--user", "<b>ada</b>", "--timeout", "90s"], {
    encoding: "utf8",
  });
}

/** Sends to the edges in turn, and returns how many were admitted. @param {string} tenant @param {number} count */
async function send(tenant, count) {
  let admitted = 0;
  for (let sent = 0; sent < count; sent++) {
    const body = JSON.stringify({ service: "directory", dimensions: { tenant } });
    const response = await fetch(`http://${edges[sent % edges.length]?.http}/v1/check`, {
      method: "POST",
      body,
    });
    admitted += Number((await response.json()).allowed);
  }
  return admitted;
}

const onPath = (process.env.PATH ?? "").split(delimiter).map((directory) => join(directory, "chromium"));
const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
assert(executablePath, "install chromium, or name a browser like it in CHROMIUM");
const quiet = ["gpu", "quic", "background-networking", "component-update", "sync"].map(
  (what) => `--disable-${what}`,
);
const browser = await chromium.launch({ executablePath, args: [...quiet, "--no-first-run"] });
const page = await browser.newPage({ viewport: { width: 1400, height: 900 } });
page.setDefaultTimeout(90_000);
after(() => browser.close());

/** @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("dialog", (dialog) => (faults.push(`a script ran: ${dialog.message()}`), dialog.dismiss()));
page.on("console", (line) => line.text().includes("Content Security Policy") && faults.push(line.text()));
page.on(
  "request",
  (request) =>
    nodes.some((node) => request.url().startsWith(`http://${node.http}/`)) || faults.push(request.url()),
);
afterEach(() => assert.deepEqual(faults.splice(0), []));

const leaderIndex = () => JSON.parse(allot("cluster", "status", "--output", "json")).leader - 1;
const leader = /** @type {Server} */ (nodes[leaderIndex()]);
const [home, third] = /** @type {[Server, Server]} */ (nodes.filter((node) => node !== leader));

/** @param {string} place */
const open = (place) => page.goto(`http://${home.http}/#/${place}`);

/** Waits until the page has such an element. @param {string} selector @param {(string | RegExp)[]} texts */
async function shown(selector, ...texts) {
  const found = texts
    .reduce((locator, hasText) => locator.filter({ hasText }), page.locator(selector))
    .first();
  await found
    .waitFor()
    .catch(async () =>
      assert.fail(`no ${selector} with ${texts} in:\n${await page.locator("main").innerText()}`),
    );
  return found;
}

test("a new region says what to do", async () => {
  for (const [place, advice] of Object.entries({
    "": "allot load",
    why: "Type a tenant's name",
    rules: "allot apply",
    shadow: "Nothing is in shadow",
    overrides: "allot override set",
    regions: "no coordinator",
    nowhere: "no such page",
  })) {
    await open(place);
    await shown(".empty", advice);
  }
  await open("item?kind=rule&name=nothing");
  await shown("[role=alert]", "nothing");
});

test("traffic appears by itself, and agrees with what the clients counted", async () => {
  allot("apply", "-f", rules, "--enforce", "--reason", "first <i>rules</i>");
  await open("health");
  await page.waitForFunction(() => document.querySelectorAll("td .badge.good").length === 3);
  await open("");
  assert.deepEqual([await send("contoso", 200), await send("tailspin", 25)], [50, 5]);
  const card = await shown(".rule-chart", "per-tenant", "55 admitted, 170 throttled");
  await card.locator("canvas").waitFor();
  const cells = await (await shown("tr", "contoso")).locator("td").allInnerTexts();
  assert.deepEqual(cells.map((cell) => cell.trim()).slice(0, 6), [
    "tenant=contoso",
    "per-tenant",
    "50/23h",
    "50",
    "150",
    "75.0%",
  ]);
  await shown(".tile", "Edges connected", "2");
});

test("it works by keyboard, and an update takes no focus away", async () => {
  await (await shown("a.key", "tailspin")).focus();
  await send("tailspin", 5);
  await shown(".rule-chart", "175 throttled");
  await page.keyboard.press("Enter");
  await shown(".verdict", "tenant=tailspin was throttled 25 times");
  await shown(".episode", "from template free", "first <i>rules</i>");

  await page.keyboard.press("3");
  await shown("h1", "Rules");
  await page.keyboard.press("/");
  await shown("h1", "Why");
  await page.keyboard.type("contoso\n");
  await shown(".verdict", "throttled 150 times");
  await page.getByLabel("Who").fill('tenant="unclosed');
  await page.keyboard.press("Enter");
  await shown("[role=alert]", "DIMENSION=VALUE");
  await page.keyboard.press("Escape");
  await page.keyboard.press("p");
  await shown("#live", "Paused");
  await page.keyboard.press("p");
});

test("a hostile name stays text", async () => {
  assert.equal(await send(HOSTILE, 23), 20);
  await open("");
  const link = await shown(
    "a.key",
    "<script>alert(1)</script><img src=x",
    '\\u001b[31m\\n"two words"\\u202e',
  );
  await link.click();
  await shown(".verdict", "<script>alert(1)</script>", "throttled 3 times");
  assert.equal(await page.locator("main script, main img, main b, main i").count(), 0);
});

test("a change shows its diff, its blast radius and its time left", async () => {
  const before = new Date(Date.now() + 1000).toISOString().slice(0, 19);
  await page.waitForFunction((time) => Date.now() > Date.parse(`${time}Z`) + 1000, before);
  writeFileSync(rules, readFileSync(rules, "utf8").replace("limit: 20/23h", "limit: 4/23h"));
  allot("apply", "-f", rules);
  await open("shadow");
  await shown(".shadow-item", "per-tenant", "Untried", /\d+m \d+s left/, "- limit: 20/23h", "+ limit: 4/23h");
  assert.equal(await send("fabrikam", 10), 10);
  const card = await shown(
    ".shadow-item",
    "per-tenant would have throttled 6 of 10 requests (60.0%), for 1 key",
  );

  await card.getByRole("link", { name: "per-tenant" }).first().click();
  await shown(".history li", "change", "v2 in shadow", "<b>ada</b>", "+ limit: 4/23h");
  await shown(".card", "In force", "v2 in shadow", "contoso", "50/23h");
  await page.getByLabel("As of").fill(before.replace(/:00$/, ""));
  await page.getByRole("button", { name: "Show" }).click();
  assert.doesNotMatch(await (await shown(".card", "In force then", "limit: 20/23h")).innerText(), /shadow/);

  await open("rules?at=2020-01-01T00:00");
  await shown(".empty", "There were no rules");
  await open("rules?kind=tenants&name=tail");
  await shown("tbody", /^tailspintemplate: free/);
});

test("an override counts down, and then is history", async () => {
  const set = allot(
    "override",
    "set",
    "per-tenant",
    "--multiply",
    "2",
    "--ttl",
    "30m",
    "--reason",
    "launch",
    "--output",
    "json",
  );
  await open("overrides");
  const countdown = (await shown("tr", "× 2", "launch")).locator(".countdown");
  await countdown.filter({ hasNotText: await countdown.innerText() }).waitFor();
  allot("override", "clear", JSON.parse(set).override.id, "--reason", "over");
  await shown(".card", "Ended", "cleared");
});

test("a node that wants a token gets one", async () => {
  await page.route("**/api/**", (route) =>
    route.request().headers().authorization === "Bearer secret"
      ? route.continue()
      : route.fulfill({ status: 401, body: "this needs a token" }),
  );
  await open("rules");
  await page.getByLabel("Token").fill(" secret ");
  await page.keyboard.press("Enter");
  await shown("td", "per-tenant");
  assert.doesNotMatch(page.url(), /secret/);
  await page.unrouteAll({ behavior: "ignoreErrors" });
});

test("the counts outlive the leader, and each failure is named", async () => {
  await open("");
  process.kill(leader.pid, "SIGKILL");
  await shown(".tile", "2 of 3", "leads");
  await shown(".rule-chart", "per-tenant v1", "85 admitted, 178 throttled");

  process.kill(edges[0]?.pid ?? NaN, "SIGKILL");
  await shown(".notice", "The record is incomplete", "has been silent");
  await open("health");
  await shown("td .badge", "silent");
  await shown("td .badge", "unreachable");

  process.kill(third.pid, "SIGKILL");
  await shown(".notice", "This node has no leader");
  await open("");
  await shown(".notice", "No leader answered");

  process.kill(home.pid, "SIGKILL");
  await shown("[role=alert]", "This node does not answer", "What is below is from");
  await shown("#live", "Retrying");
});
