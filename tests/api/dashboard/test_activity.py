"""The events' page, in real Chromium."""

import re
import time

import pytest
from playwright.sync_api import expect

from machine_workers.store.database import tables


@pytest.mark.thorough
def test_an_event_says_who_acted_how_many_dollars_and_on_which_day(project, store, page, visit):
    project.machine(cases=12, settings="max_output_tokens=10")
    project.json("budget", "set", "0.002")
    job = project.json("suite", "m", code=3)["job"]
    project.json("budget", "set", "1")
    long_ago = time.time() - 40 * 86_400
    with store.write() as tx:
        tx.run(tables.jobs.update().values(member="ada"))
        tx.run(tables.events.update().values(at=long_ago))
    project.json("resume", job)
    visit("/activity")
    resumed, warned = (page.get_by_role("row").filter(has_text=kind) for kind in ("job resumed", "nearly spent"))
    expect(resumed).to_contain_text("Resumed by owner.")
    expect(resumed.locator("time")).to_have_text(re.compile(r"^\d\d:\d\d:\d\d$"))
    expect(warned).to_contain_text("In the team's budget, $0.0016 of $0.002 is spent.")
    expect(warned.locator("time")).to_contain_text(time.strftime("%Y-%m-%d", time.gmtime(long_ago)))
