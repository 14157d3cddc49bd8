"""Any price list is kept whole, under its name. Tinker's had a table of its own."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    price_lists = op.create_table(
        "price_lists",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("read_at", sa.Double, nullable=False),
    )
    if rows := op.get_bind().execute(sa.text("SELECT model, price, read_at FROM tinker_prices")).all():
        body = json.dumps({row.model: json.loads(row.price) for row in rows})
        op.bulk_insert(price_lists, [{"name": "tinker", "body": body, "read_at": max(row.read_at for row in rows)}])
    op.drop_table("tinker_prices")
