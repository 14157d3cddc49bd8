"""`machine train --method rl`, with the real SDK against the scripted server."""

import itertools
import json
import os
import re
import threading
from collections import defaultdict
from unittest import mock

import pytest

from machine_api import connect
from machine_core.jobs.replay import replay
from machine_workers import handlers
from tests.api.improve.train.tool_run import TOOL
from tests.support.project import JUDGED
from tests.support.tinker_server import END, OPENS_THINKING, TEMPLATE, logprob_of, write_tokenizer
from tests.support.waiting import until

RL = ["train", "m", "--method", "rl", "--group-size", 2, "--cases-per-step", 2]
CALL = '<tool_call>\n{"name": "double", "arguments": {"n": 4}}\n</tool_call>'


def asked(prompt):
    return re.findall(r"user\n(.*)<", prompt)[0]


def in_turn(*replies):
    """Each case gets these one after another, so that a group has some of each."""
    cycles, lock = defaultdict(lambda: itertools.cycle(replies)), threading.Lock()

    def reply(case):
        with lock:
            return next(cycles[case]).format(case)

    return reply


def learns_at(step):
    coin = in_turn("{}", "No.")
    return lambda prompt, steps: asked(prompt) if steps >= step else "No." if "held" in prompt else coin(asked(prompt))


@pytest.fixture
def learner(project, tinker):
    def make(**machine):
        project.machine(**{"settings": "max_output_tokens=200, temperature=0", "cases": 5, **machine})
        project.write("machines/m/model.json", {"model": tinker.model})
        project.write("machines/m/holdout.json", [f"held out {n}" for n in range(14)])

    make()
    tinker.script = learns_at(3)
    return make


def text(tinker, datum):
    return tinker.tokenizer.decode([datum.first, *datum.targets], skip_special_tokens=False)


def test_it_learns_from_its_own_samples_and_the_checkpoint_goes_live(project, tinker, learner):
    estimate = project.json(*RL, "--steps", 3, "--dry-run")
    assert estimate["cost"] == sum(estimate[f"{part}_cost"] for part in ("sampling", "training", "gate")) > 0
    assert not tinker.routes

    report = project.json(*RL, "--steps", 3, "--loss", "ppo")
    rl = report["rl"]
    assert (report["verdict"], report["difference"]) == ("better", 1)
    assert [(step["reward"], step["skipped"]) for step in rl["steps"]] == [(0.5, 0)] * 3
    assert [one["reward"] for one in rl["validations"]] == [0.5, 0.5, 0.5, 1]
    assert (tinker.weights[report["checkpoint"]], tinker.rates, tinker.loaded) == (3, [4e-5] * 3, [])
    assert {datum.loss for batch in tinker.batches for datum in batch} == {"ppo"}
    assert report["checkpoint"] in tinker.lasting

    trained_on = {asked(text(tinker, datum)) for batch in tinker.batches for datum in batch}
    before_the_gate = list(itertools.takewhile(lambda prompt: "held out" not in prompt, tinker.sampled))
    assert len(trained_on) == 4
    assert len({*map(asked, before_the_gate)} - trained_on) == 1
    assert len(before_the_gate) == 3 * 4 + 4 * 4
    assert tinker.temperatures == [1] * 28 + [0] * 28

    ledger = project("ledger", "--by", "purpose", "--json").json
    (training,) = (row for rows in ledger.values() for row in rows if row.get("purpose") == "training")
    assert training["spent_usd"] == pytest.approx(tinker.trained_tokens * 3e-6)
    best, worst = (project.json("show", rl["steps"][0][end])["summary"]["score"] for end in ("best", "worst"))
    assert (best, worst) == (1, 0)
    shown = project("watch", report["job"]).out
    chosen = "step 3, with a validation score of 1.000"
    assert all(words in shown for words in (chosen, "started at 0.500", "0 of 6 groups", "machine commit m"))

    project.json("commit", "m")
    assert project.json("suite", "m")["pass_rate"] == 1

    tinker.script = learns_at(4)
    with mock.patch.dict(os.environ, project.env), connect(workspace=project.root) as team:
        again = team.load("m").train(method="rl", steps=1, group_size=2).wait()
    assert tinker.weights[again.rl.checkpoint] == 4
    assert tinker.loaded == [(report["checkpoint"].replace("sampler_", ""), False)]


@pytest.mark.parametrize("keeps_thinking", [True, False])
def test_a_tool_using_rollout_is_trained_on_exactly_as_sampled(project, tinker, learner, tmp_path, keeps_thinking):
    """A template that keeps earlier thinking lets both turns share a datum. One that drops it cannot."""
    if keeps_thinking:
        write_tokenizer(tmp_path / "tiny", TEMPLATE.replace(" and loop.last", ""))
    evaluator = '{"eight": check("eight", lambda run: {"8": 1, "7": 0.25, "6": 0.25}[run.output])}'
    learner(code=TOOL, evaluator=evaluator, settings="tools=[double], max_output_tokens=200", cases=2)
    first, answers = f"<think>\nHm.\n</think>\n\n{CALL}", in_turn("8", "7", "6", "ungradable")
    tinker.script = lambda prompt, steps: answers(asked(prompt)) if "<tool_response>" in prompt else first

    project("train", "m", "--method", "rl", "--steps", 1, "--group-size", 4, "--trials", 1)

    def encode(text):
        return tinker.tokenizer.encode(text).ids

    (batch,) = tinker.batches
    opening, closing = dict.fromkeys(prompt for prompt in tinker.sampled if asked(text(tinker, batch[0])) in prompt)
    assert closing.endswith(
        f"{CALL}{END}\n<|im_start|>user\n<tool_response>\n8\n</tool_response>{END}\n<|im_start|>assistant\n"
    )
    expected = []
    for answer, advantage in {"8": 0.5, "7": -0.25, "6": -0.25}.items():  # the mean of three, not of four
        pieces = [[(opening, False), (first + END, True)], [(closing, False), (answer + END, True)]]
        if keeps_thinking:
            pieces = [[*pieces[0], (closing.removeprefix(opening + first + END), False), pieces[1][1]]]
        for datum in pieces:
            tokens = [(token, is_own) for piece, is_own in datum for token in encode(piece)][1:]
            logprobs = [logprob_of(token) if is_own else 0 for token, is_own in tokens]
            expected.append(([token for token, _ in tokens], logprobs, [advantage * is_own for _, is_own in tokens]))
    assert sorted((datum.targets, datum.logprobs, datum.advantages) for datum in batch) == sorted(expected)


def test_thinking_that_the_prompt_opened_earns_nothing_until_it_is_closed(project, tinker, learner, tmp_path):
    write_tokenizer(tmp_path / "tiny", OPENS_THINKING)
    learner(evaluator='{"eight": check("eight", lambda run: "8" in run.output)}', cases=2)
    project.write("machines/m/holdout.json", [f"held out {n}" for n in range(8)])
    answered, stopped, cut_off = "Hm.\n</think>\n\n8", "It may be 8.", "8 " * 100
    replies = in_turn(answered, stopped, cut_off)
    tinker.script = lambda prompt, steps: replies(asked(prompt))

    report = project("train", "m", "--method", "rl", "--steps", 1, "--group-size", 3, "--trials", 1, "--json").json

    (batch,) = tinker.batches
    advantages = {text(tinker, datum).partition("<think>\n")[2]: datum.advantages[-1] for datum in batch}
    assert advantages == pytest.approx({answered + END: 2 / 3, stopped + END: -1 / 3, cut_off: -1 / 3})
    assert report["spent"] == tinker.bill


@pytest.mark.parametrize(("reply", "words"), [("{}", "too easy"), ("No.", "too hard")])
def test_without_spread_it_stops_and_says_why(project, tinker, learner, reply, words):
    tinker.script = lambda prompt, steps: reply.format(asked(prompt))
    job = project.json(*RL, "--steps", 50, code=3)
    assert "In 6 of the last 6 groups" in job["reason"]
    assert words in job["reason"]
    assert (job["reason_code"], tinker.batches) == ("failed_for_good", [])


def test_once_it_has_learned_all_it_stops_early_and_keeps_the_weights(project, tinker, learner):
    report = project.json(*RL, "--steps", 100)
    assert (len(report["rl"]["steps"]), report["verdict"]) == (6, "better")
    assert "too easy" in report["rl"]["stop"]
    assert report["checkpoint"] in tinker.lasting
    assert [path for path in tinker.weights if path.endswith(("step-1", "step-2"))] == []


@pytest.mark.thorough
def test_the_gates_share_of_the_budget_is_kept_back(project, tinker, learner):
    """Replies far longer than the plan assumed."""
    learner(settings="max_output_tokens=2000")
    coin = in_turn("{}", "No.")
    tinker.script = lambda prompt, steps: f"{'.' * 1500}</think>{coin(asked(prompt))}"
    report = project(*RL, "--steps", 30, "--budget", "0.35", "--json").json
    assert report["status"] == "done"
    assert 1 < len(report["rl"]["steps"]) < 10
    assert "kept for the gate" in report["rl"]["stop"]
    assert report["verdict"]


@pytest.mark.thorough
def test_a_step_reads_no_more_for_coming_late_and_gaming_is_told(project, tinker, learner, monkeypatch):
    learner(evaluator=JUDGED, cases=2)
    project.edit("machine.toml", "trials = 1", f"trials = 1\njudge_model = {tinker.model!r}")
    early, late = in_turn("{}", "No."), in_turn("Flattery.", "No.")

    def script(prompt, steps):
        if "score" in prompt:
            return json.dumps({"reason": "So.", "score": int("Flattery." in prompt)})
        return (late if steps >= 4 else early)(asked(prompt))

    tinker.script, read = script, []
    monkeypatch.setattr(handlers, "replay", lambda spec, ended: read.append(len(ended)) or replay(spec, ended))
    result = project("train", "m", "--method", "rl", "--group-size", 2, "--steps", 7)
    warning = "The judged criterion good (0.00 to 0.50) rose while the checked criterion same (0.50 to 0.00) fell."
    assert warning in " ".join(result.out.split())
    assert "may be gaming the judge" in " ".join(result.err.split())
    assert re.search(r"Step \d of 7: reward 0.250 \(same 0.\d+, good 0.\d+\), \d+ tokens a rollout, \$", result.err)
    assert max(read) <= 4 < 7 * 3 < len(read)


@pytest.mark.thorough
def test_a_worker_killed_in_mid_step_loses_only_that_step(project, tinker, learner, start_team):
    team = start_team(**project.env, MACHINE_LEASE_SECONDS="4")
    reached = threading.Event()

    def hang(route):
        if route == "save_weights" and len(tinker.batches) == 2 and not reached.is_set():
            reached.set()
            return tinker.released.wait() and 400
        return None

    tinker.fault = hang
    (first,) = team.start_workers(1)
    job = project.json(*RL, "--steps", 3, "--detach")["job"]
    until(reached.is_set)
    first.kill()
    team.start_workers(1)

    report = project.json("watch", job)
    assert (report["verdict"], tinker.weights[report["checkpoint"]], len(tinker.batches)) == ("better", 3, 4)
    assert tinker.batches[1] == tinker.batches[2]
    assert [(path.rpartition("/")[2], optimizer) for path, optimizer in tinker.loaded] == [("step-1", True)]
    assert len(tinker.sampled) == 28 + 28


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--method", "rl", "--epochs", 2], "--epochs is not an option of --method rl"),
        (["--steps", 2], "--steps is not an option of --method supervised"),
        (["--method", "rl", "--group-size", 1], "--group-size"),
        (["--method", "rl", "--steps", 5000, "--budget", 1], "Or use fewer --steps"),
    ],
)
def test_what_cannot_work_is_refused_before_spending(project, tinker, learner, options, words):
    result = project("train", "m", *options)
    assert (result.code, tinker.routes) == (2, [])
    assert words in " ".join(result.err.split())


def test_cases_that_end_in_the_same_words_after_different_chats_are_all_trained_on(project, learner):
    def chat(topic):
        said = [("user", topic), ("assistant", "Shall I?"), ("user", "Yes.")]
        return {"input": [{"role": role, "content": text} for role, text in said]}

    learner(cases=[*map(chat, "abcde"), chat("a"), "Plain.", "Plainer."])
    assert "of 5 cases. Another 2 only choose" in project(*RL, "--dry-run").err
