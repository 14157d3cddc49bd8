"""An index of the ledger's estimates, and one of the text of runs. Every stored run has yet to be indexed."""

import string

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    estimates = sa.text("kind IN ('estimate', 'reversal', 'correction')")
    op.create_index("ledger_estimates", "ledger", ["id"], sqlite_where=estimates, postgresql_where=estimates)
    op.add_column("runs", sa.Column("unindexed_at", sa.Double, server_default="0"))
    waits = sa.text("unindexed_at IS NOT NULL")
    op.create_index("runs_to_index", "runs", ["number"], sqlite_where=waits, postgresql_where=waits)
    # Either database is given finished terms, and only splits them at spaces. So its locale plays no part.
    if op.get_bind().dialect.name == "sqlite":
        tokenizer = _quoted(f"ascii tokenchars {_quoted(string.punctuation)}")
        create = f"CREATE VIRTUAL TABLE run_texts USING fts5(terms, columnsize = 0, tokenize = {tokenizer})"
        op.get_bind().exec_driver_sql(create)
    else:
        op.execute("CREATE TABLE run_texts (rowid bigint PRIMARY KEY, terms text NOT NULL)")
        distinct_terms = "array_to_tsvector(string_to_array(btrim(terms), ' '))"
        op.execute(f"CREATE INDEX run_texts_by_term ON run_texts USING gin ({distinct_terms})")


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
