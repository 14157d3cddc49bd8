// Replaces opencode's system prompt, with all that it adds, by the machine's.
import { setup } from "./gateway.mjs";

export const Machine = async () => ({
  "experimental.chat.system.transform": async (_, { system }) => {
    system.splice(0, system.length, setup.instructions);
  },
});
