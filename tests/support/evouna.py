"""Five systems' answers to Natural Questions, each accepted or not by EVOUNA's annotators (Wang et al. 2023)."""

import gzip
import json

SYSTEMS = ("fid", "gpt35", "chatgpt", "gpt4", "newbing")


def recorded(data):
    """Give the rows by the ids of their cases."""
    lines = gzip.decompress((data / "evouna-nq.jsonl.gz").read_bytes()).splitlines()
    return {f"q{number}": json.loads(line) for number, line in enumerate(lines)}


def cases(rows):
    return [{"id": id, "question": f"{id}: {row['question']}", "answer": row["answer"]} for id, row in rows.items()]


def replay(rows):
    """A script for the model server."""
    return lambda request: rows[request.input.partition(":")[0]]["recorded"][request.body["model"]]["reply"]
