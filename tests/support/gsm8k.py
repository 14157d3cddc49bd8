"""Replaying two real models' recorded solutions to GSM8K (Cobbe et al. 2021)."""

import json


def replay(data):
    """A script for the model server: it answers as whichever recorded model is asked for."""
    rows = map(json.loads, (data / "gsm8k-recorded.jsonl").read_bytes().splitlines())
    by_question = {row["question"].strip(): row for row in rows}
    return lambda request: by_question[request.input.strip()][request.body["model"]]["solution"]
