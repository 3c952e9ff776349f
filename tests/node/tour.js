// Visits each kind of page in the demo, in light, in dark and at 390 px. SCREENSHOTS names a folder for pictures.

import assert from "node:assert/strict";
import axe from "axe-core";
import { gateway, launch } from "./support.js";

const browser = await launch();
const page = await browser.newPage();
const findings = [];
page.on("console", (message) => /Content.Security/i.test(message.text()) && findings.push(message.text()));

const everyRule = { rules: { "target-size": { enabled: true } } };
// The dark scheme changes nothing but colours.
const colourRules = { runOnly: ["color-contrast", "link-in-text-block"] };
const looks = { light: [1280, "light", everyRule], dark: [1280, "dark", colourRules], narrow: [390, "light", everyRule] };

// The bytes of the page and all that it loads, cached or not. What it fetches later to stay live is left out.
function weigh() {
  const loads = performance.getEntries().filter((entry) => entry.decodedBodySize && entry.initiatorType !== "fetch");
  return loads.reduce((sum, load) => sum + load.decodedBodySize, 0);
}

// Clicks, and waits for the page that follows. The control is awaited first, so that a failure names it.
async function follow(control) {
  await control.waitFor();
  await Promise.all([page.waitForEvent("load"), control.click()]);
}

async function judge(name) {
  const weight = await page.evaluate(weigh);
  assert.ok(weight > 1000, `${name} was not weighed`);
  if (weight >= (name === "reference" ? 200_000 : 100_000)) findings.push(`${name} weighs ${weight} bytes`);
  await page.evaluate(axe.source);
  for (const [look, [width, colorScheme, rules]] of Object.entries(looks)) {
    await page.setViewportSize({ width, height: 800 });
    await page.emulateMedia({ colorScheme });
    const { violations } = await page.evaluate((options) => globalThis.axe.run({ ...options, resultTypes: ["violations"] }), rules);
    findings.push(...violations.map(({ id, nodes }) => `${name}, ${look}: ${id}: ${nodes[0].html} ${nodes[0].failureSummary}`));
    if (await page.evaluate(() => document.documentElement.scrollWidth > innerWidth)) findings.push(`${name}, ${look}: scrolls sideways`);
    if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${look}.png`, fullPage: true });
  }
  await page.setViewportSize({ width: 1280, height: 800 });
}

// Goes to a path, follows the links or buttons named, and judges where it ends.
async function visit(name, path, ...steps) {
  await page.goto(path.startsWith("/") ? gateway.url + path : path);
  for (const step of steps) {
    // Plain text would match in any letter case, and so inside a random id.
    const control = page.locator("main").locator("a, button").filter({ hasText: new RegExp(RegExp.escape(step)) });
    await follow(control.first()).catch((cause) => assert.fail(new Error(`${name}: ${step}, at ${page.url()}`, { cause })));
  }
  await judge(name);
}

await visit("login", "/login");
await visit("forgot", "/forgot");
await visit("code", "/login/code");
await visit("overview", gateway.entry_link);
const base = page.url();
const pages = {
  "overview-hour": ["?period=hour"],
  "overview-week": ["?period=week"],
  log: ["/log"],
  "log-empty": ["/log?type=none"],
  "log-bad-filter": ["/log?since=01/02/2027"],
  event: ["/log?processing_status=dead&type=invoice.paid", "invoice.paid"],
  "event-raw": ["/log?type=orders/paid", "orders/paid", "Raw"],
  receipt: ["/log?receipt_status=rejected", "No secret"],
  "search-miss": ["/search?q=evt_nothing"],
  "search-many": ["/search?q=invoice.paid"],
  lookup: ["/lookup"],
  statement: ["/statement", "Show"],
  reconciliation: ["/sources", "Stripe", "Reconcile"],
  alerts: ["/alerts"],
  "alert-rules": ["/alerts/rules"],
  "alert-channels": ["/alerts/channels"],
  sources: ["/sources"],
  "source-new": ["/sources/new"],
  source: ["/sources", "Stripe"],
  "source-advanced": ["/sources/new", "Custom HMAC", "Advanced"],
  targets: ["/targets"],
  target: ["/targets", "Fulfilment"],
  "target-secret": ["/targets", "Billing", "Reveal secret"],
  "target-new": ["/targets/new"],
  "route-new": ["/routes/new"],
  route: ["/targets", "Billing", "invoice.*"],
  "dead-letters": ["/dead-letters"],
  "bulk-confirm": ["/log", "Replay all"],
  bulk: ["/dead-letters", "Replay all", "Replay"],
  "source-fresh": ["/sources/new", "Stripe"],
  settings: ["/settings"],
  usage: ["/settings/usage"],
  members: ["/settings/members"],
  "api-keys": ["/settings/api-keys"],
  "audit-log": ["/settings/audit-log"],
  "not-found": ["/events/nothing"],
};
for (const [name, [path, ...steps]] of Object.entries(pages)) await visit(name, base + path, ...steps);
await page.goto(`${base}/log?processing_status=completed`);
await visit("search", `${base}/search?q=${await page.locator("td .id").first().innerText()}`);
await page.goto(`${base}/sources/new`);
await follow(page.getByRole("button", { name: "Your own app" }));
const own = page.url();
await follow(page.getByText("route it to a target that you have"));
await follow(page.locator("main button.primary"));
await visit("source-own", own);
await visit("own-event", own, "Send a test");
await follow(page.locator("#story .item a").first());
await page.getByLabel("Whom it is for").fill("Globex");
await follow(page.getByRole("button", { name: "Make a link" }));
const link = await page.locator("#shown-once").innerText();
await visit("target-consumer", page.url());
await visit("consumer", link);
await visit("consumer-event", link, "test.sample");
await visit("reference", "/reference");
await visit("operator", "/operator");
await visit("operator-tenant", "/operator", "Demo shop");
for (const name of ["lookup?q=invoice.paid", "quotas", "health", "staff"]) await visit(`operator-${name.split("?")[0]}`, `/operator/${name}`);
await visit("account", "/account");
await page.getByLabel("New tenant").fill("Fresh");
await follow(page.getByRole("button", { name: "Create tenant" }));
await judge("welcome");

await browser.close();
assert.deepEqual(findings, []);
