"""This tells the worker what became of a sample, and adds a suite's scores up with the task's own metrics."""

import json
from typing import Any

from inspect_ai._eval.task.results import eval_results
from inspect_ai.log import condense_sample
from inspect_ai.scorer import SampleScore, Score
from pydantic_core import to_json

from .loading import LoadedTask


def outcome_of(sample: Any) -> dict[str, Any]:
    scores = sample.scores or {}
    whole = {name: json.loads(_as_json(score)) for name, score in scores.items()}
    return {
        "answer": sample.output.completion,
        "limit": sample.limit and sample.limit.type,
        "scores": {
            name: {"value": _without_nan(score["value"]), "explanation": score.get("explanation", "")}
            for name, score in whole.items()
        },
        "for_metrics": _as_json({"id": sample.id, "metadata": sample.metadata, "scores": whole}) if scores else "",
        "log": _as_json(condense_sample(sample)),
    }


def metrics_of(loaded: LoadedTask, samples: list[str]) -> list[dict[str, Any]]:
    names = loaded.score_names
    scores = [
        {
            name: SampleScore(
                score=Score.model_validate(score),
                sample_id=sample["id"],
                sample_metadata=sample["metadata"],
                scorer=name if name in names else None,  # A solver may set scores too.
            )
            for name, score in sample["scores"].items()
        }
        for sample in map(json.loads, samples)
    ]
    task = loaded.task
    results, _ = eval_results(len(scores), scores, loaded.reducers, task.scorer, task.metrics, names)
    return [
        one.model_dump(include={"name", "scorer", "reducer", "scored_samples", "unscored_samples"})
        | {"metrics": {name: _without_nan(metric.value) for name, metric in one.metrics.items()}}
        for one in results.scores
    ]


def _as_json(value: Any) -> str:
    return to_json(value, exclude_none=True, fallback=lambda _: None).decode()


def _without_nan(value: Any) -> Any:
    return json.loads(json.dumps(value), parse_constant=lambda _: None)
