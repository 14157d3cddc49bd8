"""Moving a rollout's token ids out of its replies and into blobs."""

from machine_core.models.prompt import Model, Prompt
from machine_core.records.faults import ProviderFault
from machine_core.records.messages import AssistantMessage
from machine_core.records.tokens import SampledTokens, token_data, with_token_data
from machine_workers.store.database.batches import Batches
from machine_workers.store.runs import tokens


class TokenKeeper:
    def __init__(self, model: Model, batches: Batches, run: str) -> None:
        self._model = model
        self._batches = batches
        self._run = run
        self._last: tokens.TokenBlob | None = None

    def complete(self, prompt: Prompt) -> AssistantMessage:
        reply = self._model.complete(prompt)
        turn = SampledTokens.model_validate(data) if (data := token_data(reply)) else None
        if turn is None or len(turn.logprobs) != len(turn.sampled):
            raise ProviderFault("rejected", "The server sent no logprob for each token, so nothing can be learned.")
        blob = tokens.TokenBlob.of(self._run, turn, self._last)
        self._batches.call(tokens.add, blob)
        self._last = blob
        return with_token_data(reply, {"blob": blob.hash})
