"""The benchmark's work for pydantic-evals: python pydantic_evals_run.py URL CASES TRIALS IN_FLIGHT"""

import sys

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains, LLMJudge

url, cases, trials, in_flight = sys.argv[1], *map(int, sys.argv[2:])
model = OpenAIChatModel("bench", provider=OpenAIProvider(base_url=url, api_key="none"))
agent = Agent(model, instructions="Answer the question.")


async def answer(question: str) -> str:
    return (await agent.run(question)).output


dataset = Dataset(
    name="bench",
    cases=[Case(name=str(number), inputs=f"Question {number}?") for number in range(cases)],
    evaluators=[Contains("42"), LLMJudge(rubric="It is right.", model=model)],
)
report = dataset.evaluate_sync(answer, max_concurrency=in_flight, repeat=trials, progress=False)
assert not report.failures and report.averages().assertions == 1
