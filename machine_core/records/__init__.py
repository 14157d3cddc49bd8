"""Messages, runs, cases, money and faults are stored and sent as this package says. It imports nothing else of ours."""
