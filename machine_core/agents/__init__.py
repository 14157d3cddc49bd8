"""What drives a run: the built-in loop, the machine's own, or an outside agent program."""
