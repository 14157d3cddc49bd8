"""The ledger's page, on entries that cross a month's end."""

from datetime import UTC, date, datetime, timedelta

import pytest
from playwright.sync_api import expect

from machine_api.dashboard.pages.ledger import Period
from machine_workers.store.database import tables
from machine_workers.store.ledger import ledger


def test_a_month_is_the_one_that_budgets_use_and_filters_combine(project, store, page, visit):
    project.machine(cases=2)
    job = project.json("suite", "m")["job"]
    first = datetime.now(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    last_month = first - timedelta(seconds=1)
    charges = [
        (last_month, "ann", "openai/big", 40),
        (first, "ann", "openai/big", 2),
        (first, "ann", "openai/small", 0.5),
        (first, "bob", "openai:big", 8),
    ]
    with store.write() as tx:
        for n, (at, member, model, dollars) in enumerate(charges):
            call = {"call": str(n), "kind": "charge", "lineage": "", "machine": "m", "purpose": "agent"}
            who = {"at": at.timestamp(), "member": member, "model": model, "amount": int(dollars * 10**9)}
            saving = {"saved": who["amount"], "saved_by": "batch" if member == "ann" else "flex"}
            tx.insert(tables.ledger, [call | who | saving])

    def expect_total(heading, entries):
        expect(page.locator(".total header")).to_have_text(heading)
        expect(page.locator("section", has_text="Entries").locator("tbody tr")).to_have_count(entries)

    visit("/ledger")
    expect_total(f"$10.50 {first:%B %Y}", 5)
    expect(page.locator("#saved")).to_have_text("Saved $8.00 by the flex tier, $2.50 by batches.")
    expect(page.get_by_role("link", name="Later month")).to_have_count(0)
    page.get_by_label("Member", exact=True).first.select_option("ann")
    page.get_by_role("button", name="Filter").click()
    expect_total(f"$2.50 {first:%B %Y}", 2)
    expect(page.locator(".shares").first).to_have_text("openai:big saved $2.00 $2.00 openai:small saved $0.50 $0.50")
    page.get_by_role("link", name="openai:big").click()
    expect_total(f"$2.00 {first:%B %Y}", 1)
    page.get_by_role("link", name="Earlier month").click()
    expect_total(f"$40.00 {last_month:%B %Y}", 1)
    expect(page.locator("#saved")).to_have_text("Saved $40.00 by batches.")
    page.get_by_role("link", name="All", exact=True).click()
    expect_total("$42.00 in all", 2)

    visit(f"/jobs/{job}")
    page.locator("main").get_by_role("link", name="Ledger").click()
    expect_total("$0.0004 in all", 2)
    expect(page.locator("#saved")).to_have_count(0)


@pytest.mark.thorough
def test_an_old_job_shows_its_cost_and_each_total_says_how_much_is_estimated(project, store, page, visit):
    project.machine(cases=2)
    old = project.json("suite", "m", "--harness", "echo")["job"]
    call = ledger.Call("lost", "owner", old, "m", "openai:m", "agent")
    with store.write() as tx:
        charge = {"call": "old", "kind": "charge", "amount": 400_000, "at": tx.now - 40 * 86_400}
        tx.insert(tables.ledger, [vars(call) | charge])
    visit("/ledger")
    page.get_by_placeholder("Any job").fill(old[:8])
    page.get_by_role("button", name="Filter").click()
    expect(page.locator(".total header")).to_have_text("$0.0004 in all")
    page.get_by_role("link", name="Month", exact=True).click()
    expect(page.locator("#other-periods")).to_contain_text("This job cost $0.0004 in all")

    with store.write() as tx:
        ledger.reserve(tx, [ledger.Reservation(call, 3 * 10**8, seconds=60)])
        ledger.charge_what_is_open(tx, tasks=[], calls=["lost"])
    visit("/")
    expect(page.locator(".figure", has_text="Spent today")).to_contain_text("$0.30 of it is estimated")
    for path in ("/ledger", f"/ledger?job={old}"):
        visit(path)
        for total in (".total header", ".shares", "#budgets tbody tr"):
            expect(page.locator(total).first).to_contain_text("$0.30 of it is estimated")
    assert "$0.30 of it is estimated" in project("budget", "list").out

    project.json("budget", "correct", "--job", old, "0.1")
    visit("/ledger")
    expect(page.locator(".total h2")).to_have_text("$0.10")
    expect(page.locator("main")).not_to_contain_text("is estimated")


@pytest.mark.parametrize(
    ("unit", "start", "end", "steps"),
    [
        ("day", "2024-02-29", "2024-03-01", 24),
        ("week", "2024-02-26", "2024-03-04", 7),
        ("month", "2024-02-01", "2024-03-01", 29),
        ("year", "2024-01-01", "2025-01-01", 12),
    ],
)
def test_the_periods_around_a_leap_day(unit, start, end, steps):
    period = Period.around(date(2024, 2, 29), unit)
    assert period.span == tuple(datetime.fromisoformat(f"{day}T00:00Z").timestamp() for day in (start, end))
    assert len(period.labels) == steps
