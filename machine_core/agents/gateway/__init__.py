"""Where an agent that we did not write sends its model calls, to be metered and recorded."""
