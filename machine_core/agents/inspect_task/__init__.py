"""An Inspect task can be the agent. `guests/inspect_task/` holds the half that runs beside Inspect."""
