"""`make test-cookbook`: our export and our token weights against the real tinker-cookbook."""

import random
from itertools import compress

import pytest

from machine_core.improve.train.examples import read_examples
from machine_core.improve.train.finetune import render
from machine_core.improve.train.lora import for_the_sdk
from machine_core.improve.train.rl.steps import advantages_by_group, data_of
from machine_core.jobs.report import RunSummary
from machine_core.models.rendering.cookbook import CookbookRenderer
from machine_core.models.rendering.example import Example
from machine_core.models.rendering.renderer import renderer_for
from machine_core.models.rendering.template import TemplateRenderer
from machine_core.records.messages import AssistantMessage, SampledTokens, ToolCall, UserMessage
from tests.api.improve.train.tool_run import make_tool_run
from tests.support.model_server import say
from tests.support.tinker_server import write_tokenizer

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.filterwarnings("default")]

INKLING = "thinkingmachines/Inkling-Small"  # its real tokenizer comes with the cookbook


@pytest.fixture(autouse=True)
def _cookbook():
    pytest.importorskip("tinker_cookbook", reason="`make test-cookbook` installs the cookbook")


def load(path, model, renderer):
    """Each line of a file as the cookbook's supervised loader gives it: its tokens, and where the loss falls."""
    from tinker_cookbook.supervised.data import FromConversationFileBuilder
    from tinker_cookbook.supervised.types import ChatDatasetBuilderCommonConfig

    config = ChatDatasetBuilderCommonConfig(
        model_name_for_tokenizer=model,
        renderer_name=renderer,
        max_length=None,
        batch_size=1,
        train_on_what="last_assistant_message",
    )
    dataset, _ = FromConversationFileBuilder(common_config=config, file_path=str(path))()
    data = (dataset.get_batch(index)[0] for index in range(len(dataset)))
    return sorted((one.model_input.to_ints(), [w > 0 for w in one.loss_fn_inputs["weights"].data]) for one in data)


def shifted(data):
    return sorted((datum.tokens[:-1].tolist(), list(map(bool, datum.weights[1:]))) for datum in data)


def exported(project, *options):
    project.json("export", "m", "--out", path := project.root / "out.jsonl", *options)
    return path


def test_its_loader_reads_runs_with_and_without_thinking(project, model, tmp_path):
    project.machine()
    model.script = lambda request: say(request.input, reasoning="Hm." if request.input < "m 2" else None)
    project.json("suite", "m")
    path, tiny = exported(project), str(tmp_path / "tiny")
    write_tokenizer(tmp_path / "tiny")

    assert len(theirs := load(path, tiny, "qwen3")) == 4
    assert theirs == shifted(render(read_examples(path), TemplateRenderer(tiny)))
    assert load(path, INKLING, "tml_v0") == shifted(render(read_examples(path), renderer_for(INKLING)))


def test_our_weights_by_a_template_are_its_renderers_on_a_run_with_tools(project, model, tmp_path):
    from tinker_cookbook import renderers, tokenizer_utils

    make_tool_run(project, model)
    write_tokenizer(tmp_path / "tiny")
    tiny = str(tmp_path / "tiny")
    (run,) = read_examples(exported(project))
    # The two declare tools in different words, and differ by a line break before a call that follows no text.
    run = Example([message.model_copy(update={"text": message.text or "So."}) for message in run.messages], [])
    qwen3 = renderers.get_renderer("qwen3", tokenizer_utils.get_tokenizer(tiny))

    ours = shifted(render([run], TemplateRenderer(tiny)))
    assert len(ours) == 3
    assert ours == shifted(render([run], CookbookRenderer("qwen3", qwen3)))


def test_inkling_learns_each_reply_as_it_would_be_sampled(project, model):
    make_tool_run(project, model)
    (run,) = read_examples(exported(project))
    renderer = renderer_for(INKLING)
    for turn, datum in zip(run.turns(), render([run], renderer), strict=True):
        prompt = renderer.prompt(Example(turn.messages[:-1], turn.tools))
        assert datum.tokens[: len(prompt)].tolist() == prompt
        assert not any(datum.weights[: len(prompt)])
        said, read = turn.messages[-1], renderer.reply(prompt, list(compress(datum.tokens, datum.weights)))
        assert (read.text, read.reasoning) == (said.text, said.reasoning)
        assert [call.name for call in read.tool_calls] == [call.name for call in said.tool_calls]


QWEN = ["<think>", "</think>"]
DEEPSEEK = [*QWEN, *(f"<\uff5c{name}\uff5c>" for name in ("User", "Assistant", "begin▁of▁sentence", "end▁of▁sentence"))]
SPECIAL_TOKENS = {
    **dict.fromkeys(["qwen3", "qwen3_5", "qwen3_5_disable_thinking", "qwen3_8_low_reasoning", "nemotron3"], QWEN),
    "kimi_k25": QWEN,
    "deepseekv3_thinking": DEEPSEEK,
    "glm5_3_low_reasoning": [*QWEN, "<|system|>", "<|user|>", "<|assistant|>", "<|observation|>", "<|endoftext|>"],
    "gpt_oss_no_sysprompt": [f"<|{name}|>" for name in ("start", "end", "channel", "message", "return", "call")],
}
THINKERS = [*(name for name in SPECIAL_TOKENS if "disable" not in name), INKLING, "moonshotai/Kimi-K3.1-Pro"]


def sampled_by(name, tmp_path, said):
    """Give a renderer, a prompt, and the tokens in which its model would say this."""
    from tinker_cookbook import renderers, tokenizer_utils

    if name in SPECIAL_TOKENS:
        write_tokenizer(tmp_path / "tiny", special=SPECIAL_TOKENS[name])
        tokenizer = tokenizer_utils.get_tokenizer(str(tmp_path / "tiny"))
        renderer = CookbookRenderer(name, renderers.get_renderer(name, tokenizer))
    else:
        renderer = renderer_for(name)
    asked = UserMessage(text="Explain <think>")
    prompt, whole = renderer.prompt(Example([asked], [])), renderer.datum(Example([asked, said], [])).tokens.tolist()
    assert whole[: len(prompt)] == prompt
    return renderer, prompt, whole[len(prompt) :]


@pytest.mark.parametrize("name", THINKERS)
def test_wherever_a_reply_ends_its_thinking_is_no_answer_and_no_call(tmp_path, name):
    thought = 'Maybe 7 \N{PARROT}. <tool_call>{"name": "double", "arguments": {}}</tool_call> Or not.'
    renderer, prompt, sampled = sampled_by(name, tmp_path, AssistantMessage(reasoning=thought, text="It is 8."))
    whole = renderer.reply(prompt, sampled)
    assert (whole.reasoning, whole.text, whole.tool_calls) == (thought, "It is 8.", [])

    cut_off = [renderer.reply(prompt, sampled[:length]) for length in range(1, len(sampled))]
    stopped = [renderer.reply(prompt, sampled[:length] + sampled[-1:]) for length in range(1, len(sampled))]
    assert [reply.text for reply in cut_off + stopped if "7" in reply.text or reply.tool_calls] == []
    assert "It is 8" in cut_off[-1].text


@pytest.mark.parametrize("name", ["qwen3_5", "qwen3_5_disable_thinking", "gpt_oss_no_sysprompt", INKLING])
def test_a_call_after_no_thinking_is_read(tmp_path, name):
    call = ToolCall(id="c", name="double", arguments='{"n": 4}')
    renderer, prompt, sampled = sampled_by(name, tmp_path, AssistantMessage(tool_calls=[call]))
    assert [one.name for one in renderer.reply(prompt, sampled).tool_calls] == ["double"]


def test_with_thinking_disabled_a_reply_that_is_cut_off_is_still_an_answer(tmp_path):
    renderer, prompt, sampled = sampled_by("qwen3_5_disable_thinking", tmp_path, AssistantMessage(text="It is 8."))
    assert [renderer.reply(prompt, tokens).text for tokens in (sampled, sampled[:-2])] == ["It is 8.", "It is 8"]


def test_a_token_outside_the_vocabulary_gives_an_empty_reply():
    renderer = renderer_for(INKLING)
    assert renderer.reply(renderer.prompt(Example([UserMessage(text="Go.")], [])), [5, 201_000]).text == ""


def test_its_loader_reads_a_run_with_tools(project, model):
    make_tool_run(project, model)
    assert len(load(exported(project, "--per-turn"), INKLING, "tml_v0")) == 3


@pytest.mark.parametrize("seed", range(20))
def test_rollouts_give_the_cookbooks_tokens_masks_and_advantages(seed):
    import tinker
    from tinker_cookbook.completers import TokensWithLogprobs
    from tinker_cookbook.rl.data_processing import assemble_training_data, compute_advantages
    from tinker_cookbook.rl.types import Trajectory, TrajectoryGroup, Transition

    chance = random.Random(seed)

    def rollout():
        so_far = []
        for _ in range(chance.randint(1, 4)):
            kept = so_far if chance.random() < 0.7 else so_far[: len(so_far) // 2]
            prompt, sampled = [*kept, *chance.choices(range(99), k=5)], chance.choices(range(99), k=4)
            yield SampledTokens(prompt=prompt, sampled=sampled, logprobs=[-chance.randint(1, 99) / 8 for _ in sampled])
            so_far = prompt + sampled

    def transition(turn):
        said = TokensWithLogprobs(turn.sampled, turn.logprobs)
        return Transition(tinker.ModelInput.from_ints(turn.prompt), said, 0.0, False)

    rollouts, rewards = [list(rollout()) for _ in range(4)], [0.0, 1.0, 0.5, chance.random()]
    trajectories = [Trajectory(list(map(transition, turns)), tinker.ModelInput.empty()) for turns in rollouts]
    group = TrajectoryGroup(trajectories, rewards, [{}] * 4)
    theirs, _ = assemble_training_data([group], compute_advantages([group]))

    runs = [RunSummary(id=str(n), case_id="c", status="graded", score=reward) for n, reward in enumerate(rewards)]
    (advantages,) = advantages_by_group(runs)
    ours = [datum for n, turns in enumerate(rollouts) for datum in data_of(turns, advantages[str(n)])]
    for datum, their in zip(ours, theirs, strict=True):
        sent = for_the_sdk(datum.tokens.tolist(), logprobs=datum.logprobs, advantages=datum.advantages)
        assert sent.model_input.to_ints() == their.model_input.to_ints()
        for name, values in sent.loss_fn_inputs.items():
            assert values.data == pytest.approx(their.loss_fn_inputs[name].data, abs=1e-6)
        assert [float(value < 0) for value in sent.loss_fn_inputs["logprobs"].data] == their.loss_fn_inputs["mask"].data
