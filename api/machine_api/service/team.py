"""These operations run a team: its members, workers, rate limits and schedules, and the housekeeping of its store."""

from pydantic import Field

from machine_api.service.endpoints import Resource, endpoint
from machine_api.service.jobs import JobRequest
from machine_api.service.pricing import choose_routing, require_callable
from machine_api.service.versions import Versions
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.options import ModelOptions
from machine_core.models.registry import PROVIDERS
from machine_core.records.base import Record
from machine_core.records.errors import Conflict, MachineError
from machine_workers.store.database.lookup import Cursor, Page, PageSize, offset_page
from machine_workers.store.ledger import accounts
from machine_workers.store.scheduling import progress, pruning, queues, workers
from machine_workers.store.scheduling.pruning import Pruned
from machine_workers.store.scheduling.queues import QueueStatus
from machine_workers.store.scheduling.workers import WorkerInfo
from machine_workers.store.team import events, members, rate_limits, schedules
from machine_workers.store.team.events import Event
from machine_workers.store.team.members import Member, MemberName, Role
from machine_workers.store.team.rate_limits import RateLimit
from machine_workers.store.team.schedules import Schedule, ScheduledSuite
from machine_workers.store.versions import snapshots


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
        """List everyone who has had a token."""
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
        """Give what the server's machine.toml says of providers and prices. Members' own may not differ."""
        return self.backend.defaults

    @endpoint("GET", "/workers", "viewer")
    def fleet(self) -> Fleet:
        """Give the live workers, and each queue's slots and backlog."""
        self.backend.notice_dead_runners()
        with self.backend.database.read() as tx:
            return Fleet(queues=queues.statuses(tx), workers=workers.with_their_load(tx))

    @endpoint("GET", "/rate-limits", "viewer")
    def rate_limits(self, cursor: Cursor | None = None, limit: PageSize = 50) -> Page[RateLimit]:
        """List the limits on providers and models."""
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
        """List the events after the one whose id is `cursor`, oldest first. /v1/events/stream gives them live."""
        with self.backend.database.read() as tx:
            return events.after(tx, cursor or 0, limit, job and progress.find_row(tx, job).root)

    @endpoint("POST", "/prune", "admin")
    def prune(self, request: PruneRequest) -> Pruned:
        """Drop old events, trajectories and finished tasks. Scores, feedback and ledger entries are never dropped."""
        return pruning.prune(self.backend.database, request.older_than, dry_run=request.dry_run)


class Schedules(Resource):
    @endpoint("GET", "/schedules", "viewer")
    def find(self, cursor: Cursor | None = None, limit: PageSize = 50) -> Page[Schedule]:
        """List the schedules, the soonest first."""
        with self.backend.database.read() as tx:
            return offset_page(schedules.every(tx), cursor, limit)

    @endpoint("POST", "/schedules", "member", repeatable=False)
    def add(self, suite: ScheduledSuite) -> Schedule:
        """Run the live version on these cases at each such time. Upload the cases first."""
        if self.backend.embedded:
            raise MachineError("A schedule needs a server to keep it. Start `machine up`, or set MACHINE_URL.")
        request = self.request(suite)  # so that what would be refused each time is refused now
        routes = request.spec.routes(choose_routing(self, suite.options, request.spec.routes))
        with self.backend.database.write() as tx:
            snapshots.require_uploaded(tx, request.spec)
            require_callable(self, routes, accounts.above_a_new_job(tx, self.member.name, suite.budget))
            return schedules.add(tx, self.member.name, suite)

    @endpoint("DELETE", "/schedules/{schedule}", "member", repeatable=False)
    def remove(self, schedule: str) -> Schedule:
        """A suite that it has started goes on."""
        with self.backend.database.write() as tx:
            found = schedules.get(tx, schedule)
            self.member.require_own(found.member, "remove a schedule")
            schedules.remove(tx, found)
        return found

    def request(self, suite: ScheduledSuite, idempotency_key: str | None = None) -> JobRequest:
        live = Versions(self.target).live(suite.project, suite.machine)
        return JobRequest(
            spec=SuiteSpec(machine=live.manifest, cases=suite.cases, trials=suite.trials),
            label="scheduled",
            idempotency_key=idempotency_key,
            **{name: getattr(suite, name) for name in ("project", "options", "budget", "concurrency")},
        )
