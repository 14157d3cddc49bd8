"""A Python function as the agent, in a process whose model clients all lead to the gateway."""
