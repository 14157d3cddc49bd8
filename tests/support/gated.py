"""A machine with held-out cases, and models of known quality."""

from tests.support.model_server import verdict

MODELS = ("weak", "strong", "other", "6b_finetuning", "6b_verification")


def gated(project, model, *, held_out=12, **how):
    """Its live model, `m`, fails every case, as does `weak`. Any other model repeats the input, and so passes."""
    project.machine(**how)
    project.write("machines/m/holdout.json", [{"id": f"h{n}", "input": f"held out {n}"} for n in range(held_out)])
    prices = "".join(f'[prices."{name}"]\ninput = 1\noutput = 2\n' for name in MODELS)
    project.write("machine.toml", project.read("machine.toml") + prices)
    model.script = by_model


def by_model(request):
    if request.is_judge:
        return verdict(1)
    return "No." if request.body["model"] in ("m", "weak") and "exactly" not in request.system else request.input
