"""This tells the worker what became of a sample, and adds a suite's scores up with the task's own metrics."""

import json
import re
from typing import Any

from inspect_ai._eval.task.constants import TASK_ALL_PARAMS_ATTR
from inspect_ai._eval.task.log import resolve_eval_metrics, resolve_eval_scorers
from inspect_ai._eval.task.results import eval_results
from inspect_ai.log import condense_sample
from inspect_ai.scorer import SampleScore, Score
from inspect_ai.scorer._metric import to_metric_specs
from inspect_ai.scorer._reducer import reducer_log_names
from inspect_ai.scorer._scorer import as_scorer_spec
from pydantic_core import to_json

from .loading import LoadedTask

# A gateway's address holds its token. Inspect records it for each model that a scorer or a solver is given.
_GATEWAY = re.compile(r"http://127\.0\.0\.1:\d+/[0-9a-f]{48}[\w/%.~-]*")


def spec_of(loaded: LoadedTask) -> str:
    """Give what a log's header says of the task. Inspect needs it to compute the metrics again."""
    task = loaded.task
    return _as_json(
        {
            "task": task.name,
            "task_file": loaded.file,
            "task_version": task.version,
            "task_registry_name": task.registry_name,
            "task_args": getattr(task, TASK_ALL_PARAMS_ATTR, {}),
            "model": str(loaded.models.own),
            "packages": loaded.packages,
            "scorers": resolve_eval_scorers([*map(as_scorer_spec, task.scorer)], *filter(None, [loaded.stated_names])),
            "metrics": resolve_eval_metrics(task.metrics and to_metric_specs(task.metrics)),
            "config": {"epochs_reducer": reducer_log_names(loaded.reducers)},
        }
    )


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
    text = _GATEWAY.sub("(gateway)", to_json(value, exclude_none=True, fallback=lambda _: None).decode())
    return text.replace('"base_url":"(gateway)"', '"base_url":null')


def _without_nan(value: Any) -> Any:
    return json.loads(json.dumps(value), parse_constant=lambda _: None)
