"""What a browser holds in place of a token. It opens the dashboard only, and dies with the token that it stands for."""

import hmac

from sqlalchemy import select

from machine_core.records.errors import Unauthorized
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import members
from machine_workers.store.team.members import Member

COOKIE_SECONDS = 14 * 86_400


def issue(tx: Transaction, member: str) -> str:
    row = tx.run(select(members).where(members.c.name == member)).one()
    return _signed(row, str(int(tx.now + COOKIE_SECONDS)))


def holder(tx: Transaction, shown: str) -> Member:
    name, _, rest = shown.partition("~")
    expiry = rest.partition("~")[0]
    row = tx.first(select(members).where(members.c.name == name, members.c.revoked_at.is_(None)))
    if row and shown.isascii() and hmac.compare_digest(shown, _signed(row, expiry)) and int(expiry) > tx.now:
        return Member(**row._mapping)
    raise Unauthorized("That sign-in is no longer good. Sign in with your token.")


def _signed(member: AnyRow, expiry: str) -> str:
    claim = f"{member.name}~{expiry}"
    return f"{claim}~{hmac.digest(member.token_hash.encode(), claim.encode(), 'sha256').hex()[:32]}"
