"""Migrations, group commits, fences and recovery, on both databases."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select

from machine_core.jobs.check_cases import CheckCasesSpec
from machine_core.models.routing import Routing
from machine_core.models.variables import Keys
from machine_core.records.case import Case
from machine_core.records.errors import MachineError, NotFound, Unavailable
from machine_core.records.faults import AwaitBatch, Interruption
from machine_core.records.limits import MIB
from machine_workers.runtime.host import Host
from machine_workers.runtime.worker import Worker
from machine_workers.settings import Settings
from machine_workers.store.database import tables
from machine_workers.store.database.connection import Database
from machine_workers.store.database.writer import Writer
from machine_workers.store.ledger import ledger
from machine_workers.store.ledger.ledger import Call, Reservation, Settlement
from machine_workers.store.scheduling import dispatch, new_jobs, progress, recovery, tasks, workers
from machine_workers.store.scheduling.dispatch import Share, ShareRequest
from machine_workers.store.scheduling.jobs import JobSettings
from machine_workers.store.scheduling.tasks import ClaimRequest, Outcome, TaskProgress
from machine_workers.store.scheduling.workers import WorkerInfo
from machine_workers.store.team import channels
from machine_workers.store.versions import snapshots
from tests.support.waiting import free_port, until


def submit(tx, cases, runner=None):
    case_set = snapshots.put_cases(tx, [Case(id=str(n), input="x") for n in range(cases)])
    job_settings = JobSettings("test", "ada", Routing(provider="echo"), 100, runner)
    return new_jobs.submit(tx, CheckCasesSpec(cases=case_set), job_settings, None, None)


def join(tx, name, slots=1, lease=60):
    workers.renew(tx, WorkerInfo(id=name, name=name, slots={"sandbox": slots}), lease)


def send(tx):
    return [delivery.task for delivery in dispatch.dispatch(tx, [None])[0]]


def test_an_embedded_worker_s_request_can_be_repeated_and_takes_only_its_share(database):
    with database.write() as tx:
        submit(tx, 5, runner="r")
        workers.renew(tx, WorkerInfo.of_runner("r"), 60)
        first, second = (ShareRequest(Share("r", number, 2), f"worker {number}", str(number)) for number in (0, 1))
        claims, again, others = dispatch.take_share(tx, [first, first, second])
    assert (len(claims), again, len(others)) == (3, claims, 2)


def test_a_worker_s_other_tasks_get_no_strike_when_its_grader_is_known_to_blame(database):
    with database.write() as tx:
        submit(tx, 3)
        join(tx, "a", slots=3)
        culprit, *_ = sent = send(tx)
        tasks.claim(tx, [ClaimRequest(task, "a", str(task)) for task in sent])
        recovery.blame(tx, "a", [culprit])
        found = tx.all(select(*tables.tasks.c["state", "strikes"]).order_by(tables.tasks.c.id))
    assert list(map(tuple, found)) == [("suspect", recovery.STRIKES_TO_ISOLATE), ("pending", 0), ("pending", 0)]


def test_a_suspect_that_reaches_its_next_batch_is_cleared_and_one_that_is_only_interrupted_is_not(database):
    with database.write() as tx:
        submit(tx, 2)
        join(tx, "a", slots=2)
        sent = send(tx)
        recovery.isolate(tx, sent)
        claims = tasks.claim(tx, [ClaimRequest(task, "a", str(task)) for task in sent])
        endings = zip(claims, (AwaitBatch(), Interruption()), strict=True)
        tasks.finish(tx, [Outcome(TaskProgress(claim.fence), interruption=why) for claim, why in endings])
        found = tx.all(select(*tables.tasks.c["state", "strikes"]).order_by(tables.tasks.c.id))
    assert list(map(tuple, found)) == [("batched", 0), ("suspect", recovery.STRIKES_TO_ISOLATE)]


def test_the_migrations_make_the_schema(database):
    with database.read() as tx:
        but_the_text_index = {"include_name": lambda name, *_: not (name or "").startswith("run_texts")}
        context = MigrationContext.configure(tx.connection, opts=but_the_text_index)
        assert compare_metadata(context, tables.metadata) == []


def test_a_store_from_a_newer_release_is_refused(database):
    with database.write() as tx:
        tx.connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(MachineError, match="newer release"):
        Database.open(database.url)


def test_a_store_that_cannot_be_used_is_named_without_its_password(tmp_path):
    (tmp_path / "store.db").write_text("not a database" * 100)
    with pytest.raises(Unavailable, match=r"store\.db cannot be used"):
        Database.open(f"sqlite:///{tmp_path}/store.db")
    with pytest.raises(Unavailable) as refusal:
        Database.open(f"postgresql://me:secret@127.0.0.1:{free_port()}/x")
    assert "secret" not in str(refusal.value)
    with pytest.raises(MachineError, match="must be postgresql://"):
        Database.open("mysql://x")


def test_rows_come_back_as_written_however_many_large_or_odd(database):
    odd = {"id": 2**40, "at": 0.1 + 0.2, "kind": 'it\'s "\\u0000" %s :x \0 \ud800', "root": None, "data": "é" * MIB}
    rows = [odd | {"id": odd["id"] + number} for number in range(10)]
    with database.write() as tx:
        tx.insert(tables.events, rows)
        tx.upsert(tables.events, [rows[0] | {"root": "first"}, rows[0] | {"root": "last"}], "id")
        tx.update(tables.events, [{"id": rows[1]["id"], "root": root} for root in ("first", "last")])
        found = tx.all(select(*tables.events.c[tuple(odd)]).order_by(tables.events.c.id))
    assert [row.root for row in found] == ["last", "last", *[None] * 8]
    assert found[-1]._asdict() == rows[-1] | {"kind": 'it\'s "\\u0000" %s :x \ufffd \ufffd'}


def test_a_task_that_ends_with_a_call_unsettled_is_charged_for_it(database):
    with database.write() as tx:
        job = submit(tx, 1)
        join(tx, "a")
        (claim,) = tasks.claim(tx, [ClaimRequest(*send(tx), "a", "1")])
        ledger.reserve(tx, [Reservation(Call("call", "ada", job, "m", "openai:m", "agent"), 100, claim.fence)])
        tasks.finish(tx, [Outcome(TaskProgress(claim.fence))])
        assert (progress.get(tx, job).spent, progress.get(tx, job).reserved) == (100, 0)


def test_one_bad_item_does_not_fail_its_batch(database):
    def halve(tx, numbers):
        return [10 // number for number in numbers]

    with closing(Writer(database)) as writer, ThreadPoolExecutor(3) as pool:
        with database.write():  # so that the calls pile up
            first, bad, last = (pool.submit(writer.call, halve, number) for number in (1, 0, 5))
            time.sleep(0.05)
        assert (first.result(), last.result(), type(bad.exception())) == (10, 2, ZeroDivisionError)


def test_a_statement_that_can_never_work_fails_only_its_own_write(database):
    """Both drivers give such an error the class that they give an outage."""
    is_sqlite = database.url.startswith("sqlite")
    hopeless = "SELECT abs(-9223372036854775807 - 1)" if is_sqlite else "SELECT ARRAY[[[[[[[1]]]]]]]"

    def write(tx, names):
        return [tx.connection.exec_driver_sql(hopeless) if name == "bad" else join(tx, name) for name in names]

    with ThreadPoolExecutor(3) as pool, closing(Writer(database)) as writer:
        with database.write():  # so that the calls pile up
            writer.post(write, "bad")
            first, bad, last = (pool.submit(writer.call, write, name) for name in ("first", "bad", "last"))
        assert (first.result(30), last.result(30)) == (None, None)
        assert type(bad.exception(30)) is MachineError and "refused a statement" in str(bad.exception())
    with database.read() as tx:
        assert {worker.id for worker in workers.alive(tx)} == {"first", "last"}


def test_the_heartbeat_outlives_any_error(database, monkeypatch, caplog):
    renew, errors, renewed = workers.renew, [SystemExit(), KeyError("a bug"), None], []

    def renew_badly(tx, *arguments):
        if errors and (error := errors.pop()):
            raise error
        renewed.append(renew(tx, *arguments))

    monkeypatch.setattr(workers, "renew", renew_badly)
    with closing(Host(database, Settings(lease_seconds=1), Keys())) as host:
        worker = Worker(host, WorkerInfo(id="w", name="w", slots={}), {})
        worker.start()
        try:
            until(lambda: len(renewed) > 1)
        finally:
            worker.stop()
    logged = [record.exc_info[0] for record in caplog.records if record.exc_info]
    assert logged == [KeyError, SystemExit]


def test_ctrl_c_in_one_caller_of_a_group_keeps_no_other_from_its_answer(database):
    committing, left = threading.Event(), threading.Event()

    def hold(tx, items):
        committing.set()
        left.wait()
        return items

    def interrupt():
        until(lambda: not writer._requests.empty())
        others = [pool.submit(writer.call, hold, number) for number in range(20)]
        until(lambda: writer._requests.qsize() == 21)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return others

    with closing(Writer(database)) as writer, ThreadPoolExecutor(21) as pool:
        writer.post(hold, None)
        committing.wait()
        interrupting = pool.submit(interrupt)
        with pytest.raises(KeyboardInterrupt):
            writer.call(hold, "first in the next group")
        left.set()
        assert [other.result(30) for other in interrupting.result()] == list(range(20))


def test_a_silent_holder_of_the_writers_lock_is_evicted(postgres):
    with closing(Database.open(postgres.new_database())) as database:
        with pytest.raises(Unavailable), database.write() as frozen:
            join(frozen, "frozen")
            with database.write() as tx:
                join(tx, "awake")
        with database.read() as tx:
            assert [worker.id for worker in workers.alive(tx)] == ["awake"]


def test_a_message_delivered_twice_is_claimed_once_but_a_repeated_bid_wins_again(database):
    with database.write() as tx:
        submit(tx, 1)
        join(tx, "a")
        (task,) = send(tx)
        won, lost = tasks.claim(tx, [ClaimRequest(task, "a", "first"), ClaimRequest(task, "a", "second")])
        assert lost is None
        assert tasks.claim(tx, [ClaimRequest(task, "a", "third"), ClaimRequest(task, "a", "first")]) == [None, won]


def test_a_stale_attempt_s_result_is_refused_and_its_cost_recorded(database):
    with database.write() as tx:
        job = submit(tx, 1)
        join(tx, "frozen")
        (stale,) = tasks.claim(tx, [ClaimRequest(*send(tx), "frozen", "1")])
        call = Call("call", "ada", job, "m", "openai:m", "agent")
        ledger.reserve(tx, [Reservation(call, 100, stale.fence)])

        join(tx, "frozen", lease=-1)
        join(tx, "awake")
        recovery.recover(tx)
        assert progress.get(tx, job).spent == 100
        (fresh,) = tasks.claim(tx, [ClaimRequest(*send(tx), "awake", "2")])

        ledger.settle(tx, [Settlement(call, 7)])
        assert ledger.reserve(tx, [Reservation(replace(call, call="next"), 1, stale.fence)])[0].kind == "halted"
        tasks.finish(tx, [Outcome(TaskProgress(stale.fence, result="stale"))])
        assert (progress.get(tx, job).finished, progress.get(tx, job).spent) == (0, 7)
        for _ in range(2):
            tasks.finish(tx, [Outcome(TaskProgress(fresh.fence, result="fresh"))])
        assert progress.get(tx, job).finished == 1
        assert tx.run(select(tables.tasks.c.result).where(tables.tasks.c.state == "done")).scalar_one() == "fresh"


def test_a_lost_message_is_sent_again_and_suspects_go_out_a_few_at_a_time(database):
    with database.write() as tx:
        submit(tx, 12)
        join(tx, "a", slots=8)
        lost = send(tx)
        assert (len(lost), send(tx)) == (8, [])
        tx.run(tables.tasks.update().values(sent_at=tables.tasks.c.sent_at - recovery.UNCLAIMED_SECONDS - 1))
        recovery.recover(tx)
        assert send(tx) == lost

        tasks.claim(tx, [ClaimRequest(task, "a", str(task)) for task in lost])
        workers.leave(tx, "a")
        join(tx, "b", slots=8)
        recovery.recover(tx)
        assert [task in lost for task in send(tx)] == [True] * 2 + [False] * 4


def test_the_start_of_an_id_finds_its_row_but_an_empty_one_does_not(database):
    with database.write() as tx:
        channel = channels.add(tx, "json://127.0.0.1/hook", list(channels.TOPICS))
        assert channels.get(tx, channel.id[:4]).id == channel.id
        with pytest.raises(NotFound, match="machine notify list"):
            channels.get(tx, "")
