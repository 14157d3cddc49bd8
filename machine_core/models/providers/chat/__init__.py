"""Most servers speak OpenAI's Chat Completions format."""
