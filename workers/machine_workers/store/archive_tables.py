"""The tables of searches over a machine's loop."""

from sqlalchemy import Index, Integer, Table

from machine_workers.store.tables import Json, key, metadata, required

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
