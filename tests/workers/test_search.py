"""The search gives what reading every run would give, on either database."""

import random

import pytest
from sqlalchemy import func, select

from machine_core.records.errors import MachineError
from machine_workers.store.database import tables
from machine_workers.store.runs import search, text_index, text_search
from machine_workers.store.runs.phrases import Phrase
from machine_workers.store.runs.runs import RunFilter
from machine_workers.store.scheduling import pruning
from tests.support.stored_runs import exchange, keep, step

PIECES = [
    *("snow", "Snowfall", "AND", "NEAR", "or", "12", "ß", "é", "İ", "Метель", "ΟΔΌΣ", "天", "気", "ال", "كِتاب", "😀"),
    *(" ", " ", " ", "\n", "\0", "x" * 70, "·", "¶", "\u0301", "ﬁ", *"\"'\\*:&|!()%_^-+{"),
]


def page(database, text, before=None, limit=50):
    with database.read() as tx:
        return search.find(tx, text, RunFilter(), None, before, limit)


def found(database, text, limit=50):
    pages = [page(database, text, None, limit)]
    while pages[-1].next:
        assert len(pages[-1].items) == limit
        pages.append(page(database, text, pages[-1].next, limit))
    return [run.id for one in pages for run in one.items]


def index(database):
    assert text_index.catch_up(database, 100)


@pytest.mark.parametrize(
    ("typed", "text", "matched"),
    [
        ("fail", "It FAILED.", "FAIL"),
        ("strasse", "Große Straße.", "Straße"),
        ("istanbul", "… İSTANBUL", "İSTANBUL"),
        ("cafe", "Un cafe\u0301 noir", "cafe\u0301"),
        ("كتاب", "الكِتَاب", "كِتَاب"),
        ("a  b", "a\n b", "a\n b"),
        ("init", "__init__.py", "init"),
        ("ailed", "failed", None),
        ("m 1", "m 10", None),
        ("a.c", "abc", None),
    ],
)
def test_a_phrase_is_matched_as_typed_from_the_start_of_a_word(typed, text, matched):
    for whole in (text, "ß " * 511 + text, "ß " * 2000 + text):
        span = Phrase(typed).span_in(whole)
        assert (span and whole[slice(*span)]) == matched


def test_the_index_finds_what_reading_finds_and_no_query_is_syntax(database, monkeypatch):
    monkeypatch.setattr(text_search, "_NEWEST_FIRST", 7)
    chance = random.Random(0)
    texts = ["".join(chance.choices(PIECES, k=25)) for _ in range(20)]
    ids = keep(database, *(exchange(text, "zz", id=f"q{n:015}") for n, text in enumerate(texts)), reason="")
    index(database)
    cuts = [text[(start := chance.randrange(len(text))) : start + chance.randint(1, 12)] for text in texts * 3]
    hits = 0
    for typed in (*PIECES, *cuts):
        try:
            phrase = Phrase(typed)
        except MachineError:
            continue
        expected = [run for run, text in zip(ids, texts, strict=True) if phrase.span_in(text)][::-1]
        assert found(database, typed, limit=4) == expected, typed
        hits += len(expected)
    assert hits > 300


def test_only_what_was_said_is_searched_and_a_long_run_whole(database):
    words = [f"w{number}" for number in range(9_000)]
    (run,) = keep(database, exchange(" ".join(words), steps=step(path="a.txt")))
    index(database)
    for start in (0, 3_780, 7_590, 8_970):
        assert found(database, " ".join(words[start : start + 30])) == [run]
    assert found(database, "a.txt") == found(database, run[:6]) == [run]
    assert not any(found(database, text) for text in ("failed", "trajectory", "path", "Done. w0"))


def test_a_run_that_the_index_lacks_is_read_or_else_counted(database, monkeypatch):
    (run,) = keep(database, exchange("apples", stop_reason=None), is_running=True)
    index(database)
    assert found(database, "apples") == [run]
    keep(database, exchange("pears", id=run))
    with database.read() as tx:
        stale = list(text_index._entries(tx, tx.all(text_index._DUE)))
    keep(database, exchange("plums", id=run))
    with database.write() as tx:
        text_index._put(tx, stale)
    assert (found(database, "pears"), found(database, "plums")) == ([], [run])
    monkeypatch.setattr(text_search, "_MOST_DUE_TO_READ", 0)
    assert (page(database, "plums").items, page(database, "plums").unsearched) == ([], 1)
    index(database)
    assert (found(database, "plums"), page(database, "plums").unsearched) == ([run], 0)


def test_pruning_takes_the_text_out_of_the_index(database):
    def stored_terms():
        is_sqlite = database.url.startswith("sqlite")
        with database.read() as tx:
            names = ["run_texts", "run_texts_data", "run_texts_idx"] if is_sqlite else ["run_texts"]
            return repr([tx.connection.exec_driver_sql(f"SELECT * FROM {name}").all() for name in names])

    keep(database, exchange("zebra", started_at=1), reason="walrus")
    (recent,) = keep(database, exchange("okapi"))
    index(database)
    assert "zebra" in stored_terms()
    pruning.prune(database, 3600, dry_run=False)
    assert "zebra" not in stored_terms() and "walrus" not in stored_terms()
    index(database)
    assert [found(database, text) for text in ("zebra", "walrus", "okapi")] == [[], [], [recent]]
    with database.read() as tx:
        assert tx.run(select(func.count()).select_from(tables.run_texts)).scalar() == 2
