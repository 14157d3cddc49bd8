"""Searching runs in real Chromium, on SQLite and on PostgreSQL."""

import threading
from contextlib import closing

import pytest
from playwright.sync_api import expect

from machine_core.records.messages import AssistantMessage, UserMessage
from machine_workers.store.database.connection import Database
from machine_workers.store.runs import text_index
from tests.support.stored_runs import exchange, keep, step

pytestmark = pytest.mark.thorough

FILLER = "A line of no interest.\n"


def test_the_first_page_has_the_hits_and_each_opens_at_its_place(project, database_url, page, serve):
    project.env["MACHINE_DATABASE_URL"] = database_url
    many = [message for number in range(40) for message in step(number=number)]
    earlier = [UserMessage(text="Tell me of the aardvark."), AssistantMessage(text="No.")]
    wanted = {
        "failed": ("failed", exchange("The build failed.")),
        "метель": ("МЕТЕЛЬ", exchange("Завтра МЕТЕЛЬ, сиди дома.")),
        "ΟΔΟΣ": ("οδός", exchange("Η οδός είναι κλειστή.")),  # noqa: RUF001
        "天気": ("天気", exchange("今日は天気がいいですね")),
        "كتاب": ("كتاب", exchange("قرأت الكتاب أمس")),
        'print("hello there")': ('print("hello there")', exchange("Ok.", steps=step(code='print("hello there")'))),
        'say "nested"': (r"say \"nested\"", exchange("Ok.", steps=step(edits=[{"new": 'say "nested"'}]))),
        "zebra": ("zebra", exchange("Ok.", steps=[*many, *step(f"{FILLER * 900}A zebra.\n{FILLER * 900}"), *many])),
        "aardvark": ("aardvark", exchange("Ok.", history=earlier)),
        "okapi": ("okapi", exchange(f"{FILLER * 60}**An okapi.**")),
    }
    with closing(Database.open(database_url)) as database:
        keep(database, *(run for _, run in wanted.values()), *(exchange(f"Reply {n}.") for n in range(300)))
        keep(database, judged := exchange("Ok."), reason=f"{FILLER * 60}It names no walrus.")
    url = serve().base_url
    for text, (marked, run) in {**wanted, "walrus": ("walrus", judged)}.items():
        page.goto(f"{url}/runs")
        page.get_by_label("Search").fill(text)
        page.keyboard.press("Enter")
        expect(page.locator("tbody mark")).to_have_count(1)
        expect(page.locator(".pager")).to_have_count(0)
        page.locator(f"#run-{run.id} a").first.click()
        expect(page.locator("mark")).to_have_text(marked)
        expect(page.locator("mark")).to_be_in_viewport()
    assert [one["id"] for one in project.json("runs", "--search", "walrus")] == [judged.id]


def test_a_search_says_when_the_index_is_behind_and_then_fills_in(project, store, page, visit, monkeypatch):
    may_index, catch_up = threading.Event(), text_index.catch_up
    monkeypatch.setattr(text_index, "catch_up", lambda *given: may_index.wait(0.05) and catch_up(*given))
    keep(store, exchange("A zebra."), *(exchange("Ok.") for _ in range(250)))
    visit("/runs?q=zebra")
    expect(page.locator("#unsearched")).to_contain_text("251 runs have yet to be indexed")
    may_index.set()
    expect(page.locator("mark")).to_have_text("zebra")
    expect(page.locator("#unsearched")).to_have_count(0)


def test_the_command_searches_a_team_s_server_and_takes_back_one_kind(project, start_team):
    team = start_team()
    (run, *_) = keep(team.database, exchange("Метель & 100%."), *(exchange("Ok.") for _ in range(250)))
    (found,) = project.json("runs", "--search", "метель & 100%")
    assert (found["id"], found["match"]["text"]) == (run, "Метель & 100%")
    for mark in (["correct", "Snow."], ["bad"], ["bad"]):
        project.json("mark", run, *mark)
    assert project.json("mark", run, "clear", "--only", "mark")["marks"] == 1
