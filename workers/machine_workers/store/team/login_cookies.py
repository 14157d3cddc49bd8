"""What a browser holds in place of a token. It opens the dashboard only, and dies with the token that it stands for."""

import hmac
import secrets

from sqlalchemy import select

from machine_core.records.errors import Unauthorized
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import members, sign_outs
from machine_workers.store.team.members import Member

COOKIE_SECONDS = 14 * 86_400


def issue(tx: Transaction, member: str) -> str:
    """No two are alike, so signing out of one browser leaves the others signed in."""
    row = tx.run(select(members).where(members.c.name == member)).one()
    claim = f"{member}~{int(tx.now + COOKIE_SECONDS)}~{secrets.token_hex(8)}"
    return f"{claim}~{_signature(row, claim)}"


def holder(tx: Transaction, shown: str) -> Member:
    claim, _, signature = shown.rpartition("~")
    name, _, rest = claim.partition("~")
    row = tx.first(select(members).where(members.c.name == name, members.c.revoked_at.is_(None)))
    if row and shown.isascii() and hmac.compare_digest(signature, _signature(row, claim)):
        is_given_up = tx.first(select(sign_outs).where(sign_outs.c.signature == signature))
        if int(rest.partition("~")[0]) > tx.now and not is_given_up:
            return Member(**row._mapping)
    raise Unauthorized("That sign-in is no longer good. Sign in with your token.")


def sign_out(tx: Transaction, shown: str) -> None:
    """Every copy of the cookie stops working."""
    tx.run(sign_outs.delete().where(sign_outs.c.expires_at < tx.now))
    tx.insert_new(sign_outs, {"signature": shown.rpartition("~")[2], "expires_at": tx.now + COOKIE_SECONDS})


def _signature(member: AnyRow, claim: str) -> str:
    return hmac.digest(member.token_hash.encode(), claim.encode(), "sha256").hex()[:32]
