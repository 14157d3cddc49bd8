"""An agent that we did not write sends its model calls here, to be metered and recorded."""
