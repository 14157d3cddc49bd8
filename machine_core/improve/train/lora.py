"""This trains a LoRA on Tinker."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from machine_core.improve.train.finetune import TrainingStep
from machine_core.improve.train.rl.steps import Loss, RlDatum
from machine_core.models.providers.tinker.session import TinkerSession
from machine_core.records.faults import ProviderFault

if TYPE_CHECKING:
    import tinker

STATE_SECONDS = 7 * 86_400  # Tinker charges for storage, so what serves only to resume expires


class Lora:
    """Each method raises `ProviderFault`."""

    def __init__(self, session: TinkerSession, client: "tinker.TrainingClient") -> None:
        self.session = session
        self._client = client

    @classmethod
    def new(cls, session: TinkerSession, base_model: str, rank: int) -> Self:
        return cls(session, session.wait(lambda: session.service.create_lora_training_client(base_model, rank)))

    @classmethod
    def from_state(cls, session: TinkerSession, path: str, *, with_optimizer: bool = True) -> Self:
        service = session.service
        if with_optimizer:
            return cls(session, session.wait(lambda: service.create_training_client_from_state_with_optimizer(path)))
        return cls(session, session.wait(lambda: service.create_training_client_from_state(path)))

    def learn(self, step: TrainingStep) -> float:
        """Take the step, and give the loss before it."""
        import tinker

        data = [for_the_sdk(datum.tokens.tolist(), weights=list(datum.weights)) for datum in step.data]
        outputs = self._step(data, "cross_entropy", tinker.AdamParams(learning_rate=step.learning_rate))
        learned: list[float] = [
            logprob
            for datum, output in zip(step.data, outputs, strict=True)
            for weight, logprob in zip(datum.weights[1:], output["logprobs"].data, strict=True)
            if weight
        ]
        return -sum(learned) / len(learned)

    def reinforce(self, data: list[RlDatum], loss: Loss, learning_rate: float) -> None:
        import tinker

        sent = [for_the_sdk(one.tokens.tolist(), logprobs=one.logprobs, advantages=one.advantages) for one in data]
        self._step(sent, loss, tinker.AdamParams(learning_rate=learning_rate, eps=1e-8))  # the cookbook's Adam

    def _step(self, data: "list[tinker.Datum]", loss: "tinker.types.LossFnType", adam: "tinker.AdamParams") -> Any:
        # Both are sent before either is waited for, so that Tinker can take them in one of its cycles.
        gradients = self.session.submit(lambda: self._client.forward_backward(data, loss))
        update = self.session.submit(lambda: self._client.optim_step(adam))
        try:
            outputs = self.session.result(gradients).loss_fn_outputs
            try:
                self.session.result(update)
            except ProviderFault as fault:
                fault.may_be_billed = True  # Tinker bills the gradients, and those were computed.
                raise
        finally:
            update.future.cancel()
        return outputs

    def save_state(self, name: str, *, lasting: bool = False) -> str:
        """Save what training can go on from."""
        return self.session.wait(lambda: self._client.save_state(name, None if lasting else STATE_SECONDS)).path

    def save_checkpoint(self, name: str, *, lasting: bool = True) -> str:
        """Save weights to sample from. Those that may become a live version must last."""
        seconds = None if lasting else STATE_SECONDS
        return self.session.wait(lambda: self._client.save_weights_for_sampler(name, seconds)).path


def for_the_sdk(tokens: list[int], **by_token: Sequence[float]) -> "tinker.Datum":
    """Each token is the target of the one before, so the first is no target and the last no input."""
    import tinker

    shape = [len(tokens) - 1]
    targets = {"target_tokens": tinker.TensorData(data=tokens[1:], dtype="int64", shape=shape)}
    for name, values in by_token.items():
        targets[name] = tinker.TensorData(data=list(map(float, values[1:])), dtype="float32", shape=shape)
    return tinker.Datum(tinker.ModelInput.from_ints(tokens[:-1]), targets)
