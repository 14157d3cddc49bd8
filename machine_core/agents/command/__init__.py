"""Any program as the agent, in the run's sandbox."""
