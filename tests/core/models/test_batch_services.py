import time
from contextlib import closing

import pytest

from machine_core.models.batch_service import ResultsGone, Undecided
from machine_core.models.options import ModelOptions
from machine_core.models.prompt import Prompt
from machine_core.models.providers.batches import client
from machine_core.models.registry import PROVIDERS
from machine_core.models.routing import Routing
from machine_core.models.services import ProviderEntry
from machine_core.records.faults import ProviderFault
from machine_core.records.messages import UserMessage
from tests.support.all_formats import KEY, OUTPUT, PROMPT, speaking
from tests.support.batch_services import OTHER_KEY, BatchServer
from tests.support.model_server import error, refuse

CALLS = [f"call-{number}" for number in range(6)]


class Account:
    def __init__(self, api, url):
        name = "anthropic" if api == "messages" else "openai"
        entries = {name: ProviderEntry(base_url=url, api=api, key_env="STAND_IN_KEY")}
        self.route = Routing(provider=name, options=ModelOptions(providers=entries, tier="batch")).agent("m")
        self.provider, self.is_anthropic = PROVIDERS.new(name), api == "messages"
        self.close = self.provider.close

    @property
    def service(self):
        return self.provider.batch_service(self.route)

    def send(self, name="first", calls=CALLS):
        prompts = (Prompt(messages=[UserMessage(text=f"é\u2028{call}")]) for call in calls)
        bodies = (bytes(self.provider.encode(self.route, prompt, stream=True)) for prompt in prompts)
        return self.service.send(name, zip(calls, bodies, strict=True))

    def outcomes(self, batch):
        assert self.service.state(batch).has_ended
        return {reply.call: outcome_of(self.service.read, reply) for reply in self.service.replies(batch)}


def outcome_of(action, *arguments):
    try:
        return action(*arguments)
    except ProviderFault as fault:
        return fault


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("STAND_IN_KEY", KEY)
    with BatchServer() as server:
        speaking(server, lambda asked: next(call for call in CALLS if call in asked.text))
        yield server


@pytest.fixture(params=["responses", "messages"])
def account(request, server):
    with closing(Account(request.param, server.url)) as account:
        yield account


@pytest.mark.parametrize("account", ["chat", "responses", "messages"], indirect=True)
def test_each_call_gets_its_own_reply_at_half_price(account, server):
    server.ends_at_poll = 2
    batch = account.send()
    assert not account.service.state(batch).has_ended
    outcomes = account.outcomes(batch)
    assert list(outcomes) != CALLS and {call: one.message.text for call, one in outcomes.items()} == {
        c: c for c in CALLS
    }
    assert server.bill() == 6 * (PROMPT + 2 * OUTPUT) * 500 and not server.files


def test_requests_that_were_not_run_are_passing_faults_and_cost_nothing(account, server):
    server.ending = lambda batch: {"expired": 2, "failed": 1, "cancelled": 1}
    faults = [one for one in account.outcomes(account.send()).values() if isinstance(one, ProviderFault)]
    assert [(fault.is_passing, fault.may_be_billed) for fault in faults] == [(True, False)] * 4
    assert sum("expired" in str(fault) for fault in faults) == len(server.billed) == 2


def test_a_request_that_errored_is_read_as_a_direct_call_would_be(account, server):
    said = [refuse(400, "prompt is too long: 9 tokens > 8 maximum"), refuse(404, "model: m"), refuse(504), refuse(400)]
    speaking(server, lambda asked: next(one for call, one in zip(CALLS, said, strict=False) if call in asked.text))
    faults = account.outcomes(account.send(calls=CALLS[:4]))
    assert [faults[call].kind for call in CALLS[:4]] == ["context_full", "blocked", "transient", "rejected"]
    assert not any(fault.may_be_billed for fault in faults.values())


def test_a_cancelled_batch_gives_what_had_been_run(account, server):
    server.ends_at_poll = None
    account.service.cancel(batch := account.send())
    assert server.batches[0].is_cancelled and outcome_of(list, account.service.replies(batch)).is_passing
    server.end(server.batches[0], cancelled=4)
    account.service.cancel(batch)
    assert sum(isinstance(one, ProviderFault) for one in account.outcomes(batch).values()) == 4


def test_a_batch_that_is_turned_down_costs_nothing(account, server):
    def fault_of(calls):
        sent = outcome_of(account.send, "name", calls)
        return sent if account.is_anthropic else account.service.state(sent).fault

    faults = [fault_of(CALLS * 2)]
    server.most_queued_tokens = 10
    faults.append(fault_of(CALLS))
    server.most_bytes = 10
    faults.append(outcome_of(account.send))
    assert [fault.kind for fault in faults] == ["rejected", "busy", "rejected"]
    assert not (any(fault.may_be_billed for fault in faults) or server.billed or server.files)


@pytest.mark.parametrize("stage", ["before_create", "after_create"])
def test_a_batch_whose_id_was_lost_is_found_among_others(account, server, stage):
    server.ends_at_poll, since = None, time.time()
    known = account.send("known")
    server.drop(stage)
    assert outcome_of(account.send).may_be_billed
    for number in range(3):
        account.send("another", [f"{call}-{number}" for call in CALLS])
    if account.is_anthropic:
        with pytest.raises(Undecided):
            account.service.find("first", CALLS, since, [known])
        server.ends_at_poll = 1
    found = account.service.find("first", CALLS, since, [known])
    assert found == (server.batches[1].id if stage == "after_create" else None)


def test_only_a_request_to_create_may_have_made_a_batch(account, server, monkeypatch):
    batch = account.send()
    server.drop("after_create", error(500, "Oops."))
    assert outcome_of(account.send).may_be_billed
    server.drop("poll")
    faults = [outcome_of(account.service.state, batch)]
    if not account.is_anthropic:
        server.drop("upload")
        faults.append(outcome_of(account.send))
    monkeypatch.setattr(client, "SENDING_SECONDS", 0)
    faults.append(outcome_of(account.send))
    assert all(fault.is_passing and not fault.may_be_billed for fault in faults) and len(server.batches) == 2


def test_results_that_break_off_can_be_read_again_until_they_are_gone(account, server):
    server.drop("results")
    assert outcome_of(account.outcomes, batch := account.send()).kind == "transient"
    assert len(account.outcomes(batch)) == 6
    server.batches[0].is_gone = True
    assert isinstance(outcome_of(account.outcomes, batch), ResultsGone)


def test_another_key_blocks_the_job_and_is_not_quoted(account, monkeypatch):
    batch = account.send()
    for key in (OTHER_KEY, "sk-wrong-0123456789"):
        monkeypatch.setenv("STAND_IN_KEY", key)
        fault = outcome_of(account.service.state, batch)
        assert (fault.kind, fault.code) == ("blocked", "key") and key not in str(fault)


def test_a_server_without_batches_says_so(account, server):
    server.serve = lambda *request: refuse(404)
    fault = outcome_of(account.send)
    assert (fault.kind, fault.may_be_billed) == ("blocked", False) and "has no batch service" in str(fault)


def test_the_key_does_not_follow_the_address_that_a_batch_gives_for_its_results(server, model):
    with closing(Account("messages", server.url)) as account:
        server.url = model.url
        assert len(account.outcomes(account.send())) == 6
