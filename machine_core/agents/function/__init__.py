"""A Python function can be the agent, in a process whose model clients all lead to the gateway."""
