"""OpenAI's Chat Completions format, which most servers speak."""
