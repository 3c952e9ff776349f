// What the scripts here share. The Rust test that runs one has started a gateway, and describes it in GATEWAY.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { setTimeout as pause } from "node:timers/promises";

export const gateway = JSON.parse(process.env.GATEWAY);

export async function eventually(what, check) {
  for (const deadline = Date.now() + 60_000; Date.now() < deadline; await pause(100)) {
    const found = await check();
    if (found) return found;
  }
  assert.fail(`gave up waiting until ${what}`);
}

export async function api(method, path, body) {
  const headers = { authorization: `Bearer ${gateway.key}` };
  const response = await fetch(`${gateway.url}/api/v1${path}`, { method, headers, body: JSON.stringify(body) });
  assert.ok(response.ok, `${method} ${path}: ${await response.clone().text()}`);
  return response.status === 204 ? null : response.json();
}

export const eventWhen = (id, status) =>
  eventually(`the event is ${status}`, async () => (await api("GET", `/events/${id}`)).processing_status === status);

export async function listen(handler) {
  // On a busy machine, the usual 5 s can run out while a request waits to be read.
  const server = createServer({ keepAliveTimeout: 0 }, handler).listen(0, "127.0.0.1");
  await new Promise((resolve) => server.once("listening", resolve));
  return `http://127.0.0.1:${server.address().port}`;
}

// A tenant's app. `answer` gives the status for each request.
export async function startApp(answer = () => 200) {
  const app = { received: [], answer };
  const origin = await listen(async (incoming, response) => {
    const request = { headers: incoming.headers, body: await buffer(incoming) };
    app.received.push(request);
    response.writeHead(await app.answer(request)).end("Thanks, Ada Lovelace");
  });
  return Object.assign(app, { url: `${origin}/webhooks` });
}

export async function connect(source, url, settings = {}) {
  const target = await api("POST", "/targets", { name: "Billing", url, ...settings });
  await api("POST", "/routes", { source_id: source.id, target_id: target.id });
  return target;
}

export async function launch() {
  const { chromium } = await import("playwright-core");
  const executablePath = process.env.CHROMIUM || execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
  return chromium.launch({ executablePath });
}
