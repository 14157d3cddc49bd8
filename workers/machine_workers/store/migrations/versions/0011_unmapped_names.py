"""The name by which a job's outside agent asks for its machine's model."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("unmapped_names", sa.Text()))
