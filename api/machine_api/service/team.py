"""Members, workers, rate limits and housekeeping."""

from pydantic import Field

from machine_api.service.endpoints import Resource, endpoint
from machine_core.models.registry import PROVIDERS
from machine_core.models.routing import ModelOptions
from machine_core.records.base import Record
from machine_core.records.errors import Conflict, MachineError
from machine_workers.store.database.pages import Cursor, Page, PageSize, offset_page
from machine_workers.store.scheduling import progress, pruning, queues, workers
from machine_workers.store.scheduling.pruning import Pruned
from machine_workers.store.scheduling.queues import QueueStatus
from machine_workers.store.scheduling.workers import WorkerInfo
from machine_workers.store.team import events, members, rate_limits
from machine_workers.store.team.events import Event
from machine_workers.store.team.members import Member, MemberName, Role
from machine_workers.store.team.rate_limits import RateLimit


class NewMember(Record):
    name: MemberName
    role: Role = "member"


class Invitation(NewMember):
    token: str = Field(description="Shown this once. Only its hash is stored.")


class Rotation(Record):
    overlap: float = Field(86_400, ge=0, le=90 * 86_400, description="For how many seconds the old token still works.")


class Fleet(Record):
    queues: list[QueueStatus]
    workers: list[WorkerInfo]


class PruneRequest(Record):
    older_than: float = Field(ge=0, le=2**35, description="In seconds.")
    dry_run: bool = False


class Team(Resource):
    @endpoint("GET", "/me", "viewer")
    def me(self) -> Member:
        """Whose token this is."""
        return self.member

    @endpoint("GET", "/members", "viewer")
    def members(self, cursor: Cursor | None = None, limit: PageSize = 50) -> Page[Member]:
        """Everyone who has had a token."""
        with self.backend.database.read() as tx:
            return offset_page(members.everyone(tx), cursor, limit)

    @endpoint("POST", "/members", "admin", repeatable=False)
    def add_member(self, new: NewMember) -> Invitation:
        """Make a token."""
        if new.name == members.OWNER:
            raise Conflict(f"{new.name!r} is the name of whoever opens the store directly. Choose another.")
        with self.backend.database.write() as tx:
            return Invitation(**dict(new), token=members.add(tx, new.name, new.role))

    @endpoint("POST", "/members/{name}/rotations", "admin", repeatable=False)
    def rotate_token(self, name: str, rotation: Rotation) -> Invitation:
        """Make a new token. Only an admin may, or whoever had stolen a token could shut its owner out."""
        if name == members.OWNER:
            raise Conflict("The owner's token is made anew each time `machine up` starts.")
        with self.backend.database.write() as tx:
            token = members.rotate(tx, name, rotation.overlap)
            return Invitation(name=name, role=members.get(tx, name).role, token=token)

    @endpoint("DELETE", "/members/{name}", "admin")
    def revoke_member(self, name: str) -> Member:
        """Make a token useless at once. The member's jobs go on, and their spending stays in the ledger."""
        if name == self.member.name:
            raise Conflict("You cannot revoke yourself. Ask another admin, or run this on the server.")
        with self.backend.database.write() as tx:
            return members.revoke(tx, name)

    @endpoint("GET", "/defaults", "viewer")
    def defaults(self) -> ModelOptions:
        """What the server's machine.toml says of providers and prices. Members' own may not differ."""
        return self.backend.defaults

    @endpoint("GET", "/workers", "viewer")
    def fleet(self) -> Fleet:
        """The live workers, and each queue's slots and backlog."""
        self.backend.notice_dead_runners()
        with self.backend.database.read() as tx:
            return Fleet(queues=queues.statuses(tx), workers=workers.with_their_load(tx))

    @endpoint("GET", "/rate-limits", "viewer")
    def rate_limits(self, cursor: Cursor | None = None, limit: PageSize = 50) -> Page[RateLimit]:
        """The limits on providers and models."""
        with self.backend.database.read() as tx:
            return offset_page(rate_limits.every(tx), cursor, limit)

    @endpoint("PUT", "/rate-limits", "admin")
    def set_rate_limit(self, limit: RateLimit) -> RateLimit:
        """Replace a provider's or a model's limits. Workers follow within seconds."""
        known = [*PROVIDERS, *self.backend.defaults.providers]
        if (provider := limit.target.partition(":")[0]) not in known:
            raise MachineError(
                f"There is no provider {provider!r}. Give PROVIDER or PROVIDER:MODEL, of: {', '.join(known)}."
            )
        with self.backend.database.write() as tx:
            rate_limits.put(tx, limit)
        return limit

    @endpoint("GET", "/events", "viewer")
    def events(self, job: str | None = None, cursor: Cursor | None = None, limit: PageSize = 200) -> Page[Event]:
        """Oldest first, after the event whose id is `cursor`. /v1/events/stream gives them live."""
        with self.backend.database.read() as tx:
            return events.after(tx, cursor or 0, limit, job and progress.find_row(tx, job).root)

    @endpoint("POST", "/prune", "admin")
    def prune(self, request: PruneRequest) -> Pruned:
        """Drop old events, trajectories and finished tasks. Scores, feedback and ledger entries are never dropped."""
        return pruning.prune(self.backend.database, request.older_than, dry_run=request.dry_run)
