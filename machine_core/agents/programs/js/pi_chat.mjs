// The machine in pi's terminal UI, with our slash commands.
import { ask, setup } from "./gateway.mjs";
import agent from "./pi_agent.mjs";

export default function (pi) {
  agent(pi);

  async function show(ui, path, body = {}) {
    try {
      const { text, status } = await ask(path, body);
      if (text) ui.notify(text, "info");
      if (status) ui.setStatus("machine", status);
    } catch (error) {
      ui.notify(error.message, "error");
    }
  }

  for (const [name, description] of Object.entries(setup.commands)) {
    pi.registerCommand(name, { description, handler: (text, { ui }) => show(ui, "/command", { name, text }) });
  }
  pi.on("session_start", ({ reason }, { ui }) => show(ui, reason === "new" ? "/new" : "/idle"));
  // Not awaited: while a hook runs, pi queues what is typed, and after Escape leaves it queued.
  pi.on("agent_settled", (_, { ui }) => void show(ui, "/idle"));

  // Each message is a run of its own, so one typed during a reply waits for the end of it.
  pi.on("input", ({ text, streamingBehavior }) => {
    if (streamingBehavior !== "steer") return;
    pi.sendUserMessage(text, { deliverAs: "followUp" });
    return { action: "handled" };
  });

  // The model's history is ours, and would not follow these.
  for (const change of ["compact", "fork", "tree"]) pi.on(`session_before_${change}`, () => ({ cancel: true }));

  const output = "Commands with ! are off: they would run outside the sandbox.";
  pi.on("user_bash", () => ({ result: { output, exitCode: 1, cancelled: false, truncated: false } }));
}
