"""From good runs to fine-tuned weights."""
