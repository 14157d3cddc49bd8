"""These are the batch services of OpenAI and Anthropic, which are called through their SDKs."""
