// Makes pi the machine: its prompt, its tools, and its model behind the gateway.
import { ask, modelNamed, setup } from "./gateway.mjs";

export default function (pi) {
  pi.registerProvider("machine", {
    api: "openai-completions",
    baseUrl: `${setup.url}/v1`,
    apiKey: setup.token,
    models: [modelNamed(setup.model)],
  });
  pi.on("before_agent_start", () => ({ systemPrompt: setup.instructions || " " }));

  for (const { name, description, input_schema } of setup.tools) {
    pi.registerTool({
      name,
      label: name,
      description,
      parameters: input_schema,
      executionMode: "sequential",
      async execute(id, given, signal, onUpdate, { ui }) {
        const call = { id, method: "tools/call", params: { name, arguments: given } };
        let answer = await ask("/mcp", call);
        while (!answer.result) {
          if ("progress" in answer) onUpdate({ content: [{ type: "text", text: answer.progress }], details: {} });
          // pi's own confirm starts on Yes, so a stray Enter would agree.
          const confirmed = "question" in answer && (await ui.select(answer.question, ["No", "Yes"])) === "Yes";
          answer = await ask("/mcp", { ...call, confirmed, stopped: signal?.aborted });
        }
        return { ...answer.result, details: {} };
      },
    });
  }
}
