"""What is stored and sent: messages, runs, cases, money and faults. It imports nothing else of ours."""
