"""A LoRA being trained on Tinker."""

from typing import TYPE_CHECKING, Self

from machine_core.improve.train.batches import TrainingStep
from machine_core.models.providers.tinker.session import TinkerSession
from machine_core.models.rendering.renderer import Datum

if TYPE_CHECKING:
    import tinker

STATE_SECONDS = 7 * 86_400  # Tinker charges for storage, and a state serves only to resume


class Lora:
    """Each method raises `ProviderFault`."""

    def __init__(self, session: TinkerSession, client: "tinker.TrainingClient") -> None:
        self._session = session
        self._client = client

    @classmethod
    def new(cls, session: TinkerSession, base_model: str, rank: int) -> Self:
        return cls(session, session.wait(lambda: session.service.create_lora_training_client(base_model, rank)))

    @classmethod
    def from_state(cls, session: TinkerSession, path: str) -> Self:
        load = session.service.create_training_client_from_state_with_optimizer
        return cls(session, session.wait(lambda: load(path)))

    def learn(self, step: TrainingStep) -> float:
        """Take the step, and give the loss before it."""
        import tinker

        data = [_for_the_sdk(datum) for datum in step.data]
        # Both are sent before either is waited for, so that Tinker can take them in one of its cycles.
        gradients = self._client.forward_backward(data, "cross_entropy")
        update = self._client.optim_step(tinker.AdamParams(learning_rate=step.learning_rate))
        try:
            outputs = self._session.wait(lambda: gradients).loss_fn_outputs
            self._session.wait(lambda: update)
        finally:
            gradients.future().cancel()
            update.future().cancel()
        learned = [
            logprob
            for datum, output in zip(step.data, outputs, strict=True)
            for weight, logprob in zip(datum.weights[1:], output["logprobs"].data, strict=True)
            if weight
        ]
        return -sum(learned) / len(learned)

    def save_state(self, name: str) -> str:
        return self._session.wait(lambda: self._client.save_state(name, STATE_SECONDS)).path

    def save_checkpoint(self, name: str) -> str:
        """It never expires, since it may become a live version."""
        return self._session.wait(lambda: self._client.save_weights_for_sampler(name)).path


def _for_the_sdk(datum: Datum) -> "tinker.Datum":
    import tinker

    tokens = datum.tokens.tolist()
    targets = {
        "target_tokens": tinker.TensorData(data=tokens[1:], dtype="int64", shape=[datum.size]),
        "weights": tinker.TensorData(data=list(map(float, datum.weights[1:])), dtype="float32", shape=[datum.size]),
    }
    return tinker.Datum(tinker.ModelInput.from_ints(tokens[:-1]), targets)
