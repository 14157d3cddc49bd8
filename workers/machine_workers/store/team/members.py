"""Members may use a server, each in a role. A browser holds a cookie in place of its member's token."""

import hashlib
import hmac
import secrets
from typing import Annotated, Literal, get_args

from pydantic import Field
from sqlalchemy import bindparam, select

from machine_core.records.base import Record
from machine_core.records.errors import Conflict, Forbidden, NotFound, Unauthorized
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import members, sign_outs

Role = Literal["viewer", "member", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)

MemberName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.@-]{0,99}$")]

OWNER = "owner"  # whoever can open the store itself


COOKIE_SECONDS = 14 * 86_400

_BY_TOKEN = select(members).where(
    (members.c.token_hash == bindparam("hash")) | (members.c.old_token_hash == bindparam("hash")),
    members.c.revoked_at.is_(None),
)


class Member(Record):
    name: MemberName
    role: Role = "member"
    created_at: float = 0
    revoked_at: float | None = None

    def has(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)

    def require(self, role: Role, to: str = "do this") -> None:
        if not self.has(role):
            raise Forbidden(f"It takes the {role} role to {to}, and {self.name} is a {self.role}. Ask an admin.")

    def require_own(self, owner: str, to: str) -> None:
        """An admin may also act on what is another member's."""
        if owner != self.name:
            self.require("admin", f"{to} of {owner}'s")


def _hash(token: str) -> str:
    """A token is 256 random bits, so unlike a password it needs no salt or slow hash."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def add(tx: Transaction, name: str, role: Role, *, replace: bool = False) -> str:
    """Return the new token, which is not stored and cannot be shown again."""
    if not replace and tx.first(select(members).where(members.c.name == name, members.c.revoked_at.is_(None))):
        remedy = f"For a new token: machine members rotate {name}. For a new role, revoke them and add them again."
        raise Conflict(f"{name} is already a member. {remedy}")
    token = _new_token()
    row = {"name": name, "role": role, "token_hash": _hash(token), "created_at": tx.now, "revoked_at": None}
    tx.upsert(members, [{**row, "old_token_hash": None, "old_token_until": None}], "name")
    return token


def rotate(tx: Transaction, name: str, overlap: float) -> str:
    """Return the new token. The present one works for `overlap` more seconds, and any before it no longer does."""
    if get(tx, name).revoked_at:
        raise Conflict(f"{name} has been revoked. To let them back in: machine members add {name}")
    token = _new_token()
    old = {"old_token_hash": members.c.token_hash, "old_token_until": tx.now + overlap}
    tx.run(members.update().where(members.c.name == name).values(token_hash=_hash(token), **old))
    return token


def _new_token() -> str:
    return f"mch_{secrets.token_urlsafe(32)}"


def get(tx: Transaction, name: str) -> Member:
    row = tx.first(select(members).where(members.c.name == name))
    if row is None:
        raise NotFound(f"There is no member {name!r}. `machine members list` shows those there are.")
    return Member(**row._mapping)


def revoke(tx: Transaction, name: str) -> Member:
    tx.update(members, [{"name": name, "revoked_at": get(tx, name).revoked_at or tx.now}])
    return get(tx, name)


def everyone(tx: Transaction) -> list[Member]:
    return [Member(**row._mapping) for row in tx.all(select(members).order_by(members.c.name))]


def authenticate(tx: Transaction, token: str) -> Member:
    row = tx.first(_BY_TOKEN, hash=(hash := _hash(token)))
    if row is None or (row.token_hash != hash and row.old_token_until <= tx.now):
        raise Unauthorized("The token is missing, unknown or revoked. Set MACHINE_TOKEN to one from an admin.")
    return Member(**row._mapping)


def issue_cookie(tx: Transaction, member: str) -> str:
    """No two are alike, so signing out of one browser leaves the others signed in."""
    row = tx.run(select(members).where(members.c.name == member)).one()
    claim = f"{member}~{int(tx.now + COOKIE_SECONDS)}~{secrets.token_hex(8)}"
    return f"{claim}~{_signature(row, claim)}"


def cookie_holder(tx: Transaction, shown: str) -> Member:
    """A cookie opens only the dashboard, and dies with the token that it stands for."""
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
