// The program's end of the gateway.
import { readFileSync } from "node:fs";
import { request } from "node:http";
import { connect } from "node:net";
import { text } from "node:stream/consumers";

export const setup = JSON.parse(readFileSync(`${process.env.HOME}/setup.json`, "utf8"));

// A connection that says nothing closes only when the gateway's process is gone, however that came about.
connect(Number(new URL(setup.url).port), "127.0.0.1")
  .on("error", () => {})
  .on("close", () => process.exit(1))
  .resume()
  .unref();

// Not fetch, which gives up on a slow tool after five minutes.
export async function ask(path, body) {
  const headers = { Authorization: `Bearer ${setup.token}` };
  const response = await new Promise((resolve, reject) =>
    request(setup.url + path, { method: "POST", headers }, resolve).on("error", reject).end(JSON.stringify(body)),
  );
  const answer = JSON.parse(await text(response));
  if (answer.error) throw new Error(answer.error.message);
  return answer;
}

// The ledger has the prices, and the provider knows when the context is full.
export function modelNamed(id) {
  const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
  return { id, name: id, reasoning: false, input: ["text"], cost, contextWindow: 1e9, maxTokens: 1e7 };
}
