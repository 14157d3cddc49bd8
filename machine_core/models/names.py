"""A model has one name in every record, PROVIDER:MODEL, which a user can type back."""

import re

_WITH_A_SLASH = re.compile(r"([\w.-]+)/(.+)", re.DOTALL)


def model_name(provider: str, model: str) -> str:
    """A path such as tinker://… names its provider already, and echo has only one model."""
    return model if model.startswith(f"{provider}://") or provider == model == "echo" else f"{provider}:{model}"


def respelt(name: str) -> str:
    """Earlier releases wrote PROVIDER/MODEL in the ledger, in rate limits and in a job's prices."""
    return model_name(*halves.groups()) if (halves := _WITH_A_SLASH.fullmatch(name)) else name


def spellings(name: str) -> list[str]:
    """List what the ledger may call this model. Its entries never change, so old ones keep their spelling."""
    provider, _, model = (name := respelt(name)).partition(":")
    return [name, f"{provider}/{name if model.startswith('//') else model}"]


def is_same_model(one: str, other: str) -> bool:
    """A machine may leave out the provider, and so did the runs and reports of earlier releases."""
    return any(short in (*spellings(long), long.partition(":")[2]) for short, long in ((one, other), (other, one)))
