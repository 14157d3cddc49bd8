"""A version's message and git commit."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for name in ("message", "git_commit"):
        op.add_column("versions", sa.Column(name, sa.Text))
