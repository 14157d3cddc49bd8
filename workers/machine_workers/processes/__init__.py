"""Users' code runs in worker processes, under a supervisor that can kill one."""
