"""Replaying four real models' recorded replies to MMLU-Pro (Wang et al. 2024), as OpenAI's own service would."""

import gzip
import json
import re

from tests.support.model_server import Reply, refuse

# Dollars for a million tokens, in and out. They are the replay's own, and are not any provider's list.
RATES = {
    "gemini-1.5-pro": (1.25, 5),
    "gemini-1.5-flash": (0.075, 0.3),
    "llama-3.1-70b": (0.9, 0.9),
    "llama-3.1-8b": (0.2, 0.2),
}
BEST = "gemini-1.5-pro"
PRICES = "".join(f'[prices."{name}"]\ninput = {rates[0]}\noutput = {rates[1]}\n' for name, rates in RATES.items())
TEMPLATE = r"Question {{id}}: {{question}}\n{{options}}"


def recorded(data):
    return [*map(json.loads, gzip.decompress((data / "mmlu-pro-recorded.jsonl.gz").read_bytes()).splitlines())]


def cases(rows):
    return [{name: row[name] for name in ("id", "question", "options", "answer", "category")} for row in rows]


def replay(rows):
    """A script for the model server. A token is four characters."""
    by_id = {str(row["id"]): row["recorded"] for row in rows}

    def answer(request):
        body = request.body
        if not request.path.endswith("/responses") or body.get("stream"):
            return refuse(404, "This replay serves whole replies at /responses.")
        asked = json.dumps([body.get("instructions"), body["input"]], ensure_ascii=False)
        text = by_id[re.search(r"Question (\d+):", asked)[1]][body["model"]]["reply"]
        content = [{"type": "output_text", "text": text, "annotations": []}]
        message = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content}
        usage = {"input_tokens": len(asked) // 4, "output_tokens": len(text) // 4}
        usage["total_tokens"] = sum(usage.values())
        whole = {"id": "resp", "object": "response", "status": "completed", "model": body["model"], "error": None}
        return Reply(whole | {"output": [message], "usage": usage, "service_tier": body.get("service_tier")})

    return answer


def bill(billed):
    """Give the dollars that the model server is owed for these of its calls."""

    def cost(request, usage):
        rates, share = RATES[request.body["model"]], 0.5 if "batch" in request.headers else 1
        return share * (rates[0] * usage["input_tokens"] + rates[1] * usage["output_tokens"]) / 1e6

    return sum(cost(*call) for call in billed)
