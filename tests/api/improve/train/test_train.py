"""`machine train` from sampling to the gate, sampled natively since the server has no chat route."""

import os
import re
from unittest import mock

import pytest

from machine_api import connect
from tests.support.model_server import say


def knows_half_until_trained(prompt, steps):
    asked = re.findall(r"user\n(.*)<", prompt)[0]
    return f"<think>\nSay {asked}.\n</think>\n\n{asked if steps or asked in ('m 0', 'm 1') else 'No.'}"


@pytest.fixture
def learner(project, tinker):
    project.machine(settings="max_output_tokens=200")
    project.write("machines/m/model.json", {"model": tinker.model})
    project.write("machines/m/holdout.json", [{"id": f"h{n}", "input": f"held out {n}"} for n in range(6)])
    tinker.script = knows_half_until_trained


def learned(tinker):
    return {datum.reply for batch in tinker.batches for datum in batch}


def test_it_learns_from_good_runs_and_the_checkpoint_goes_live(project, tinker, learner):
    report = project.json("train", "m", "--samples", 2)

    assert (report["verdict"], report["difference"], report["sampled"]["graded"], report["runs"]) == ("better", 1, 8, 4)
    assert learned(tinker) == {f"<think>\nSay m {n}.\n</think>\n\nm {n}<|im_end|>" for n in (0, 1)}
    parts = [report[side]["agent_cost"] for side in ("sampled", "live", "candidate")]
    assert all(parts)
    assert report["spent"] == sum(parts) + tinker.trained_tokens * 3_000
    shown = project("watch", report["job"]).out
    assert all(text in shown for text in ("runs used", "loss", report["checkpoint"], "same", "machine commit m"))

    project.json("commit", "m")
    suite = project.json("suite", "m")
    assert (suite["model"], suite["pass_rate"], suite["unpriced"]) == (report["checkpoint"], 1, [])
    price = next(row for row in project.json("prices") if row["model"] == report["checkpoint"])
    assert (price["output"], price["source"]) == (2, f"a checkpoint of {tinker.model}")

    again = project.json("train", "m", "--samples", 0, code=1)
    assert (again["finetune"]["base_model"], again["runs"], again["verdict"]) == (tinker.model, 8, "inconclusive")
    assert not any("held out" in reply for reply in learned(tinker))
    project.json("revert", "m")
    assert project.json("suite", "m")["pass_rate"] == 0.5


def test_it_learns_from_one_file_and_is_tested_on_another(project, tinker, learner):
    (project.root / "machines/m/holdout.json").unlink()
    cases = project.write("some.csv", "asked\nm 1\nm 3\n")
    holdout = project.write("others.csv", "asked\n" + "".join(f"other {n}\n" for n in range(7)))
    report = project.json("train", "m", "--samples=1", "--cases", cases, "--holdout", holdout, "--input-field=asked")
    assert (report["sampled"]["graded"], report["paired_cases"], report["verdict"]) == (2, 7, "better")
    assert learned(tinker) == {"<think>\nSay m 1.\n</think>\n\nm 1<|im_end|>"}


def test_the_checkpoint_replaces_a_model_that_was_only_in_the_working_tree(project, tinker, learner):
    project.write("machines/m/model.json", {"model": f"tinker:{tinker.model}"})
    project.json("commit", "m", "--edits", "--force")
    project.write("machines/m/model.json", {"model": tinker.model})
    checkpoint = project.json("train", "m", "--samples", 2)["checkpoint"]
    project.json("commit", "m")
    assert checkpoint in project.read("machines/m/model.json")


def test_a_sample_that_errored_does_not_keep_it_from_finishing(project, tinker, learner):
    statuses = iter([400])
    tinker.fault = lambda route: next(statuses, None) if route == "asample" else None
    report = project.json("train", "m", "--samples", 2)
    assert (report["sampled"]["errors"], report["verdict"]) == (1, "better")


def test_other_models_runs_are_taken_only_when_asked_for(project, model, tinker, learner):
    model.script = lambda request: say(request.input, reasoning="Wisely.")
    project.json("suite", "m", "--harness", "openai", "--base-url", model.url, "--model", "big", "--budget", "none")

    failed = project.json("train", "m", "--samples", 0, code=3)
    assert "nothing to learn from" in failed["reason"]
    assert project.json("train", "m", "--samples", 0, "--any-model")["runs"] == 4
    assert learned(tinker) == {f"<think>\nWisely.\n</think>\n\nm {n}<|im_end|>" for n in range(4)}


def test_a_child_learns_its_parents_runs_transformed(project, tinker, learner):
    child = """\
        from machine_core import *
        from ..machine import machine as parent
        machine = define_child(
            parent, name="m/loud", intent="Shout.", instructions="Think aloud.", model=model_from(__file__),
            transform_reasoning=str.upper,
        )
    """
    project.write("machines/m/loud/machine.py", child)
    with mock.patch.dict(os.environ, project.env), connect(workspace=project.root) as work:
        assert work.load("m/loud").train(from_parent="m", samples=1).wait().gate.decision.verdict == "better"
    assert learned(tinker) == {f"<think>\nSAY M {n}.\n</think>\n\nm {n}<|im_end|>" for n in (0, 1)}
    assert all("Think aloud." in datum.given for datum in tinker.batches[0])
    assert not any("Think aloud." in prompt for prompt in tinker.sampled[:4])


def test_dear_runs_pause_it_before_training_that_could_not_be_measured(project, tinker, learner):
    project.machine(settings="max_output_tokens=2000")
    tinker.script = lambda prompt, steps: knows_half_until_trained(prompt, steps).replace("Say", "Hm" * 900)
    job = project.json("train", "m", "--samples", 1, "--budget", "0.06", code=3)
    assert (job["status"], tinker.batches) == ("paused", [])
    assert "for the gate" in job["reason"]
    assert project.json("resume", job["job"], "--budget", "1")["verdict"] == "better"


@pytest.mark.parametrize(
    ("spoil", "options", "said"),
    [
        (lambda p: (p.root / "machines/m/holdout.json").unlink(), [], "no held-out cases"),
        (lambda p: p.edit("machines/m/machine.py", 'model_from(__file__, "m")', '"m"'), [], "model=model_from("),
        (lambda p: p.edit("machine.toml", "train = 3", ""), [], "has no known price"),
        (lambda p: p.write("machines/m/model.json", {"model": "tinker://x"}), ["--budget", "none"], "not trained here"),
        (None, ["--harness", "echo"], "cannot be trained"),
        (None, ["--model", "other"], "Leave out --model"),
        (None, ["--trials", 500], "for the gate"),
        (None, ["--epochs", 0], "epochs"),
        (None, ["--rate", "nan"], "--rate"),
    ],
)
def test_what_could_not_be_finished_is_refused_before_any_call(project, tinker, learner, spoil, options, said):
    if spoil:
        spoil(project)
    assert said in project.json("train", "m", *options, code=2)["error"]
    assert not tinker.routes


def test_a_model_that_needs_the_cookbook_is_found_out_before_sampling(project, tinker, learner, tmp_path):
    (tmp_path / "tiny/tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    job = project.json("train", "m", code=3)
    assert "`cookbook` extra" in job["reason"]
    assert (job["spent"], tinker.sampled) == (0, [])


def test_native_sampling_counts_tokens_and_reports_a_cut_off(project, tinker, learner):
    tinker.script = lambda prompt, steps: "<think>" + "x" * 300
    suite = project.json("suite", "m", "--limit", 1)
    assert suite["stop_reasons"] == {"cut_off": 1}
    assert (suite["usage"]["input"], suite["usage"]["output"]) == (len(tinker.tokenizer.encode(tinker.sampled[0])), 200)


def test_native_sampling_pauses_on_a_spent_quota_and_resumes(project, tinker, learner):
    tinker.fault = lambda route: 402 if route == "asample" else None
    job = project.json("suite", "m", code=3)
    assert (job["status"], job["spent"]) == ("paused", 0)
    tinker.fault = lambda route: None
    assert project.json("resume", job["job"])["graded"] == 4
