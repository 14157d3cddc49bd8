// Has pi send one request to OpenRouter, and report what came back.
import { ask, modelNamed, setup } from "./gateway.mjs";

export default function (pi) {
  pi.registerProvider("openrouter", {
    api: "openai-completions",
    baseUrl: setup.provider_url,
    apiKey: "$OPENROUTER_API_KEY",
    models: [modelNamed("free")],
  });

  const outcome = { chunks: [] };
  // After a hook that fails, pi would send its own request instead.
  pi.on("before_provider_request", () => ask("/request", {}).catch(() => process.exit(1)));
  pi.on("after_provider_response", ({ status, headers }) => void Object.assign(outcome, { status, headers }));
  pi.on("provider_stream_event", ({ data }) => void outcome.chunks.push(data));
  pi.on("message_end", async ({ message }) => {
    if (message.role === "assistant") await ask("/outcome", { ...outcome, error: message.errorMessage });
  });
}
