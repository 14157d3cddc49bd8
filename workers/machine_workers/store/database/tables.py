"""In this schema, times are epoch seconds by the database's clock, money is nanodollars, and `Json` is a record."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TextClause,
    false,
    text,
)

from machine_workers.store.database.columns import AnyText, Serial

metadata = MetaData()

Json = Text

_IS_COPY = text("reused_from IS NOT NULL")
_IS_DRAWN = text("drawn_at IS NOT NULL")
BEARS_ON_ESTIMATES = text("kind IN ('estimate', 'reversal', 'correction')")
_IS_UNINDEXED = text("unindexed_at IS NOT NULL")


def required(name: str, kind: Any = AnyText) -> Column[Any]:
    return Column(name, kind, nullable=False)


def optional(name: str, kind: Any = AnyText) -> Column[Any]:
    return Column(name, kind, nullable=True)


def counter(name: str) -> Column[Any]:
    return Column(name, BigInteger, nullable=False, server_default="0")


def key(name: str, kind: Any = AnyText) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=kind is Serial)


def partial_index(name: str, column: str, condition: TextClause) -> Index:
    """The migration gives PostgreSQL the same condition. Naming its dialect here would make every command import it."""
    return Index(name, column, sqlite_where=condition)


snapshots = Table("snapshots", metadata, key("hash"), required("body", Json))

case_sets = Table("case_sets", metadata, key("hash"), required("size", Integer))

cases = Table("cases", metadata, key("case_set"), key("position", Integer), required("id"), required("body", Json))

machines = Table("machines", metadata, key("project"), key("name"), required("live", Integer))

versions = Table(
    "versions",
    metadata,
    key("project"),
    key("machine"),
    key("number", Integer),
    required("snapshot"),
    required("manifest", Json),
    required("member"),
    required("created_at", Double),
    optional("previous", Integer),  # the version that it replaced
    optional("candidate"),
    optional("forced"),  # the objection that was overridden
    optional("message"),
    optional("git_commit"),
)

candidates = Table(
    "candidates",
    metadata,
    key("number", Serial),
    required("id"),
    required("project"),
    required("machine"),
    required("manifest", Json),
    required("snapshot"),
    required("base"),  # the working tree's snapshot, from which it was made
    required("against"),  # the live version's snapshot
    required("case_set"),
    required("change"),
    required("harness"),
    required("model"),
    required("job"),
    required("member"),
    required("created_at", Double),
    optional("decision", Json),
    required("withdrawn", Boolean),
    Index("candidates_by_id", "id", unique=True),
    Index("candidates_by_machine", "project", "machine", "number"),
    sqlite_autoincrement=True,
)

jobs = Table(
    "jobs",
    metadata,
    key("id"),
    required("kind"),
    required("project"),
    required("machine"),
    required("version"),
    required("member"),
    optional("idempotency_key"),
    optional("label"),
    required("digest"),
    required("spec", Json),
    required("routing", Json),
    required("revision", Integer),  # counts resumes, which may change the routing that workers have cached
    # Its place in a tree of jobs
    optional("parent"),
    required("root"),
    required("lineage"),  # the ids from the root down to this job, with spaces between
    optional("key"),
    required("wave", Integer),  # which of its parent's yields made it
    counter("first_wave"),  # of the children that its present spec asked for
    # Where it stands
    required("status"),
    optional("reason"),
    optional("reason_code"),
    optional("headline"),  # the latest news of a long job, such as a step of training
    optional("caution"),
    required("planned", Integer),
    required("finished", Integer),
    required("errors", Integer),
    optional("result", Json),
    required("created_at", Double),
    required("resumed_at", Double),
    required("ended_before_resume", Integer),
    optional("ended_at", Double),
    optional("worked", Double),  # seconds of running, up to when it last stopped; NULL if that was not kept
    # For the dispatcher
    optional("runner"),  # the embedded worker that alone runs it, or NULL for the shared queues
    optional("queue"),  # of its open tasks, or NULL while it waits for children
    required("concurrency", Integer),
    required("max_call_cost", BigInteger),
    required("turn", BigInteger),
    required("not_before", Double),
    optional("pausing"),  # why it will pause once nothing is in flight
    optional("held_back"),
    counter("priority"),
    optional("models", Json),  # those that it calls, for rate limits
    optional("tags", Json),  # that a worker must have
    optional("unfit", Json),  # why each worker that has passed it on could not run it
    optional("paused_at", Double),
    counter("uncapped_call"),
    counter("first_task_cost"),
    optional("run_costs", Json),  # of its latest runs or, until one has ended, of its machine's stored runs
    counter("batched"),  # how many of its tasks wait for a batch
    counter("unlisted"),  # how many of its planned tasks have no row yet
    counter("withheld"),  # trials beyond those planned, which a look may yet let out
    Column("dropped", Boolean, nullable=False, server_default=false()),  # from a race
    optional("seed", Integer),  # of the order in which its tasks take its cases, or NULL for the file's
    optional("rejection"),  # what its latest trials all ended with
    counter("rejections"),  # how many of them
    optional("outage_model"),  # which it probes with one task at a time
    optional("outage_since", Double),
    optional("outage_cause"),
    optional("unmapped_names", Json),  # for each outside agent, the name that goes to its machine's model
    optional("reuse", Json),  # its plan for an earlier job's runs
    Index("jobs_by_status", "status"),
    Index("jobs_by_root", "root"),
    Index("jobs_by_wave", "parent", "wave"),
    Index("jobs_by_key", "parent", "key"),
    Index("jobs_by_age", "created_at"),
    Index("jobs_by_idempotency_key", "member", "idempotency_key", unique=True),
)

tasks = Table(
    "tasks",
    metadata,
    key("id", Serial),
    required("job"),
    required("name"),
    required("position", Integer),
    optional("case_set"),
    optional("case_position", Integer),
    optional("case_id"),
    required("trial", Integer),
    optional("run"),
    required("state"),
    required("attempt", Integer),  # the fencing number
    required("strikes", Integer),  # how many workers died holding it
    counter("spent"),  # on replies, over all its attempts
    optional("worker"),
    optional("claim"),
    optional("sent_at", Double),
    optional("error"),
    optional("result", Json),
    Index("tasks_by_state", "state", "job", "position"),
    sqlite_autoincrement=True,
)

# The stored run that a trial will take. A suite of a matrix or a family goes by its key, since it has no job as yet.
reusable_runs = Table(
    "reusable_runs",
    metadata,
    key("root"),
    key("suite"),
    key("case_position", Integer),
    key("trial", Integer),
    required("run"),
    optional("refusal"),  # why its worker made a new run after all
)

# A suite's result holds its first page of cases. These are the later ones.
report_pages = Table("report_pages", metadata, key("job"), key("number", Integer), required("cases", Json))

workers = Table(
    "workers",
    metadata,
    key("id"),
    required("name"),
    required("host"),
    required("pid", Integer),
    required("embedded", Boolean),
    required("slots", Json),
    required("draining", Boolean),
    required("started_at", Double),
    required("lease_until", Double),
    optional("about", Json),  # its release, tags and providers, and what its calls are waiting for
)

runs = Table(
    "runs",
    metadata,
    key("number", Serial),
    required("id"),
    optional("job"),
    required("member"),
    required("project"),
    required("machine"),
    required("version"),
    required("snapshot"),
    required("harness"),
    required("model"),
    optional("case_set"),
    optional("case_position", Integer),
    optional("case_id"),
    required("held_out", Boolean),
    required("started_at", Double),
    required("status"),
    optional("rubric"),  # the snapshot that its newest scorecard follows
    optional("score", Double),
    optional("passed", Boolean),
    required("summary", Json),
    optional("reused_from"),
    Column("unindexed_at", Double, server_default="0"),  # when it last changed, or NULL once `run_texts` has that
    partial_index("runs_to_index", "number", _IS_UNINDEXED),
    partial_index("runs_by_original", "reused_from", _IS_COPY),
    Index("runs_by_id", "id", unique=True),
    Index("runs_by_job", "job", "number"),
    Index("runs_by_machine", "project", "machine", "number"),
    # A filter that matches little reads this, and not the whole table.
    Index("runs_in_brief", "number", "status", "passed", "project", "machine", "case_id", "job"),
    sqlite_autoincrement=True,
)

# Each database builds the text index in its own way, so it stands outside `metadata`. Terms have spaces around them.
run_texts = Table("run_texts", MetaData(), key("rowid", BigInteger), required("terms"))

trajectories = Table("trajectories", metadata, key("run"), required("body", Json))

# What an unfinished run has done since its row in `trajectories` was written.
steps = Table("steps", metadata, key("run"), key("number", Integer), required("body", Json))

blobs = Table("blobs", metadata, key("hash"), required("content", LargeBinary))

run_blobs = Table("run_blobs", metadata, key("run"), key("hash"), Index("run_blobs_by_hash", "hash"))

# Whether a tool works at all, as far as one job's first calls of it have shown.
tool_checks = Table("tool_checks", metadata, key("job"), key("tool"), required("raised", Integer), required("state"))

scorecards = Table("scorecards", metadata, key("run"), key("job"), required("at", Double), required("body", Json))

feedback = Table(
    "feedback",
    metadata,
    key("id", Serial),
    required("run"),
    required("member"),
    required("at", Double),
    required("mark"),
    optional("text"),
    Index("feedback_by_run", "run"),
)

# A person's verdict on one criterion. Unlike feedback, it says nothing of the run as a whole.
reviews = Table(
    "reviews",
    metadata,
    key("run"),
    key("criterion"),
    key("member"),
    required("at", Double),
    required("passed", Boolean),
)

# The cases from which a suite's runs are drawn for people to label, with the grader's verdicts before the draw.
sample_cases = Table(
    "sample_cases",
    metadata,
    key("job"),
    key("criterion"),
    key("case_id"),
    required("lot", BigInteger),  # the highest is drawn first
    optional("run"),  # the one trial that may be drawn, or NULL if the criterion does not apply
    optional("is_high", Boolean),  # whether the grader put that run in the high part
    optional("high_share", Double),  # of all the case's trials
    optional("drawn_at", Double),
    partial_index("sample_cases_by_run", "run", _IS_DRAWN),
)

events = Table(
    "events",
    metadata,
    key("id", Serial),
    required("at", Double),
    required("kind"),
    optional("root"),
    optional("job"),
    optional("run"),
    required("data", Json),
    Index("events_by_root", "root", "id"),
    Index("events_by_kind", "kind", "id"),
    sqlite_autoincrement=True,
)

accounts = Table(
    "accounts",
    metadata,
    key("scope"),
    required("reserved", BigInteger),
    required("spent", BigInteger),
    required("day"),
    required("spent_day", BigInteger),
    required("month"),
    required("spent_month", BigInteger),
    optional("limit_total", BigInteger),
    optional("limit_day", BigInteger),
    optional("limit_month", BigInteger),
    required("contended_until", Double),
    optional("waits_for"),
    counter("overrun"),
    counter("in_batches"),
    optional("saved", Json),
    Column("is_session", Boolean, nullable=False, server_default=false()),
)


def _call_columns() -> list[Column[Any]]:
    return [required(name) for name in ("member", "lineage", "machine", "model", "purpose")]


reservations = Table(
    "reservations",
    metadata,
    key("call"),
    required("amount", BigInteger),
    *_call_columns(),
    optional("task", BigInteger),
    optional("expires_at", Double),  # for a call that no task's lease covers
    optional("batch"),  # which holds it until its reply is collected
)

ledger = Table(
    "ledger",
    metadata,
    key("id", Serial),
    required("at", Double),
    required("call"),
    required("kind"),
    required("amount", BigInteger),
    *_call_columns(),
    *(optional(count, BigInteger) for count in ("input", "cache_read", "cache_write", "output")),
    optional("note"),
    counter("saved"),
    optional("saved_by"),
    Index("ledger_by_call", "call"),
    partial_index("ledger_estimates", "id", BEARS_ON_ESTIMATES),
)

batches = Table(
    "batches",
    metadata,
    key("id"),
    required("root"),
    required("model"),
    required("route", Json),  # as it was sent, since a resume may move the job to another address
    required("state"),
    optional("remote"),  # the provider's id
    required("requests", Integer),
    required("size", BigInteger),  # of the bodies, in bytes
    counter("answered"),
    required("made_at", Double),
    optional("ended_at", Double),
    required("due_at", Double),  # when it is next looked at
    optional("worker"),  # that is looking at it
    optional("missed_at", Double),  # when it was first looked for in vain, since its id was never stored
    required("was_told_to_stop", Boolean),
    optional("trouble"),  # why the last look at it failed
    optional("most_requests", Integer),  # that later batches may have, since the provider's queue was too full for it
    Index("batches_by_state", "state", "due_at"),
    Index("batches_by_root", "root"),
)

# A row is one prompt of a task, at its latest try. It stays until the task ends.
batch_calls = Table(
    "batch_calls",
    metadata,
    key("number", Serial),
    required("task", BigInteger),
    required("job"),
    required("root"),
    required("position", Integer),  # its task's
    *(required(name) for name in ("asker", "digest", "call", "model", "purpose", "body_hash", "state")),
    *(required(name, Integer) for name in ("size", "cap", "tries")),
    optional("worst_case", BigInteger),
    optional("batch"),
    optional("status", Integer),
    optional("request", Json),
    optional("reply"),
    optional("body", Json),
    Index("batch_calls_by_task", "task"),
    Index("batch_calls_in_line", "state", "root", "position"),
    Index("batch_calls_by_batch", "batch", "number"),
    sqlite_autoincrement=True,
)

members = Table(
    "members",
    metadata,
    key("name"),
    required("role"),
    required("token_hash"),
    required("created_at", Double),
    optional("revoked_at", Double),
    optional("old_token_hash"),
    optional("old_token_until", Double),
    Index("members_by_token", "token_hash", unique=True),
)

# Login cookies that were given up, until they would have expired anyway.
sign_outs = Table("sign_outs", metadata, key("signature"), required("expires_at", Double))

rate_limits = Table(
    "rate_limits",
    metadata,
    key("target"),
    *(optional(limit, BigInteger) for limit in ("requests_per_minute", "tokens_per_minute", "in_flight")),
    optional("most_tasks", Integer),  # that the dispatcher lets run under it for now
    optional("adjusted_at", Double),
    optional("congestion", Json),  # what a model's 429s have shown
)

# These began in the last minute, under a limit by the minute.
recent_calls = Table(
    "recent_calls", metadata, key("call"), required("model"), required("at", Double), required("tokens", BigInteger)
)

channels = Table(
    "channels",
    metadata,
    key("id"),
    required("url"),
    required("topics", Json),
    required("last_event", BigInteger),  # it has heard of all up to this one
    required("not_before", Double),  # while a server is sending to it, or after that has failed
    optional("failing_since", Double),
)

schedules = Table(
    "schedules",
    metadata,
    key("id"),
    required("member"),
    required("body", Json),
    required("next_at", Double),
    optional("job"),  # the latest, until it has been compared
    optional("baseline"),  # the latest that has been
    optional("news"),
)

revisions = Table(
    "revisions",
    metadata,
    key("project"),
    key("machine"),
    key("number", Integer),
    required("built_by"),  # the job of that one step, so that building twice gives one revision
    required("body", Json),
    required("files", Json),
    required("scores", Json),
    Index("revisions_by_builder", "built_by", unique=True),
)

# What a proposer on a member's own computer handed in, by the job that waits for it.
proposals = Table("proposals", metadata, key("job"), required("body", Json))


# A checkpoint's path says nothing of its base model.
checkpoints = Table("checkpoints", metadata, key("path"), required("base_model"), required("job"), optional("state"))


price_lists = Table("price_lists", metadata, key("name"), required("body", Json), required("read_at", Double))
