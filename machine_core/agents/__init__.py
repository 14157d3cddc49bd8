"""An agent drives a run. It is the built-in loop, the machine's own, or an outside one."""
