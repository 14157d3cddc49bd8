"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "accounts",
        sa.Column("scope", sa.Text, nullable=False),
        sa.Column("reserved", sa.BigInteger, nullable=False),
        sa.Column("spent", sa.BigInteger, nullable=False),
        sa.Column("day", sa.Text, nullable=False),
        sa.Column("spent_day", sa.BigInteger, nullable=False),
        sa.Column("month", sa.Text, nullable=False),
        sa.Column("spent_month", sa.BigInteger, nullable=False),
        sa.Column("limit_total", sa.BigInteger),
        sa.Column("limit_day", sa.BigInteger),
        sa.Column("limit_month", sa.BigInteger),
        sa.Column("contended_until", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("scope"),
    )
    op.create_table(
        "case_sets",
        sa.Column("hash", sa.Text, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("hash"),
    )
    op.create_table(
        "cases",
        sa.Column("case_set", sa.Text, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("case_set", "position"),
    )
    op.create_table(
        "events",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("root", sa.Text),
        sa.Column("job", sa.Text),
        sa.Column("run", sa.Text),
        sa.Column("data", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("events_by_root", "events", ["root", "id"])
    op.create_table(
        "feedback",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("run", sa.Text, nullable=False),
        sa.Column("member", sa.Text, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("mark", sa.Text, nullable=False),
        sa.Column("text", sa.Text),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("feedback_by_run", "feedback", ["run"])
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("machine", sa.Text, nullable=False),
        sa.Column("version", sa.Text, nullable=False),
        sa.Column("member", sa.Text, nullable=False),
        sa.Column("idempotency_key", sa.Text),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("spec", sa.Text, nullable=False),
        sa.Column("routing", sa.Text, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("parent", sa.Text),
        sa.Column("root", sa.Text, nullable=False),
        sa.Column("lineage", sa.Text, nullable=False),
        sa.Column("key", sa.Text),
        sa.Column("wave", sa.Integer, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("planned", sa.Integer, nullable=False),
        sa.Column("finished", sa.Integer, nullable=False),
        sa.Column("errors", sa.Integer, nullable=False),
        sa.Column("result", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("resumed_at", sa.Double, nullable=False),
        sa.Column("ended_before_resume", sa.Integer, nullable=False),
        sa.Column("ended_at", sa.Double),
        sa.Column("runner", sa.Text),
        sa.Column("queue", sa.Text),
        sa.Column("concurrency", sa.Integer, nullable=False),
        sa.Column("dearest_call", sa.BigInteger, nullable=False),
        sa.Column("turn", sa.BigInteger, nullable=False),
        sa.Column("not_before", sa.Double, nullable=False),
        sa.Column("pausing", sa.Text),
        sa.Column("brake", sa.Text),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("jobs_by_age", "jobs", ["created_at"])
    op.create_index("jobs_by_idempotency_key", "jobs", ["member", "idempotency_key"], unique=True)
    op.create_index("jobs_by_root", "jobs", ["root"])
    op.create_index("jobs_by_status", "jobs", ["status"])
    op.create_table(
        "ledger",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("call", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("amount", sa.BigInteger, nullable=False),
        sa.Column("member", sa.Text, nullable=False),
        sa.Column("lineage", sa.Text, nullable=False),
        sa.Column("machine", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("purpose", sa.Text, nullable=False),
        sa.Column("input", sa.BigInteger),
        sa.Column("cache_read", sa.BigInteger),
        sa.Column("cache_write", sa.BigInteger),
        sa.Column("output", sa.BigInteger),
        sa.Column("note", sa.Text),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ledger_by_call", "ledger", ["call"])
    op.create_table(
        "machines",
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("live", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("project", "name"),
    )
    op.create_table(
        "members",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("token_hash", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("revoked_at", sa.Double),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_index("members_by_token", "members", ["token_hash"], unique=True)
    op.create_table(
        "rate_limits",
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("requests_per_minute", sa.BigInteger),
        sa.Column("tokens_per_minute", sa.BigInteger),
        sa.Column("in_flight", sa.BigInteger),
        sa.PrimaryKeyConstraint("target"),
    )
    op.create_table(
        "reservations",
        sa.Column("call", sa.Text, nullable=False),
        sa.Column("amount", sa.BigInteger, nullable=False),
        sa.Column("member", sa.Text, nullable=False),
        sa.Column("lineage", sa.Text, nullable=False),
        sa.Column("machine", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("purpose", sa.Text, nullable=False),
        sa.Column("task", sa.BigInteger),
        sa.Column("expires_at", sa.Double),
        sa.PrimaryKeyConstraint("call"),
    )
    op.create_table(
        "runs",
        sa.Column("number", SERIAL, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("job", sa.Text),
        sa.Column("member", sa.Text, nullable=False),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("machine", sa.Text, nullable=False),
        sa.Column("version", sa.Text, nullable=False),
        sa.Column("snapshot", sa.Text, nullable=False),
        sa.Column("harness", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("case_set", sa.Text),
        sa.Column("case_position", sa.Integer),
        sa.Column("case_id", sa.Text),
        sa.Column("held_out", sa.Boolean, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("rubric", sa.Text),
        sa.Column("score", sa.Double),
        sa.Column("passed", sa.Boolean),
        sa.Column("summary", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("number"),
        sqlite_autoincrement=True,
    )
    op.create_index("runs_by_id", "runs", ["id"], unique=True)
    op.create_index("runs_by_job", "runs", ["job", "number"])
    op.create_index("runs_by_machine", "runs", ["project", "machine", "number"])
    op.create_table(
        "scorecards",
        sa.Column("run", sa.Text, nullable=False),
        sa.Column("job", sa.Text, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("run", "job"),
    )
    op.create_table(
        "snapshots",
        sa.Column("hash", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("hash"),
    )
    op.create_table(
        "tasks",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("job", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("case_set", sa.Text),
        sa.Column("case_position", sa.Integer),
        sa.Column("case_id", sa.Text),
        sa.Column("trial", sa.Integer, nullable=False),
        sa.Column("run", sa.Text),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("strikes", sa.Integer, nullable=False),
        sa.Column("worker", sa.Text),
        sa.Column("claim", sa.Text),
        sa.Column("sent_at", sa.Double),
        sa.Column("error", sa.Text),
        sa.Column("result", sa.Text),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("tasks_by_state", "tasks", ["state", "job", "position"])
    op.create_table(
        "trajectories",
        sa.Column("run", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("run"),
    )
    op.create_table(
        "versions",
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("machine", sa.Text, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("snapshot", sa.Text, nullable=False),
        sa.Column("manifest", sa.Text, nullable=False),
        sa.Column("member", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("project", "machine", "number"),
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("pid", sa.Integer, nullable=False),
        sa.Column("embedded", sa.Boolean, nullable=False),
        sa.Column("slots", sa.Text, nullable=False),
        sa.Column("draining", sa.Boolean, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("lease_until", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    _make_the_ledger_append_only()


def _make_the_ledger_append_only() -> None:
    refusal = "'the ledger is append-only'"
    if op.get_bind().dialect.name == "sqlite":
        for change in ("update", "delete"):
            refuse = f"BEGIN SELECT RAISE(ABORT, {refusal}); END"
            op.execute(f"CREATE TRIGGER ledger_no_{change} BEFORE {change} ON ledger {refuse}")
    else:
        op.execute(
            f"CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE {refusal}; END $$"
        )
        op.execute(
            "CREATE TRIGGER ledger_no_change BEFORE UPDATE OR DELETE OR TRUNCATE ON ledger "
            "EXECUTE FUNCTION refuse_change()"
        )
