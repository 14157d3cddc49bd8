"""Every kind of job."""

from typing import Annotated, TypeAlias, get_args

from pydantic import Field

from machine_core.improve.evolve.job import EvolveSpec
from machine_core.improve.evolve.proposer import ProposerSpec
from machine_core.improve.evolve.steps import (
    BrowseSpec,
    BuildSpec,
    EvaluateSpec,
    OutsideProposalSpec,
    ScoreSpec,
    SubmitSpec,
)
from machine_core.improve.gate.compare import CompareSpec
from machine_core.improve.gate.propose import DecideSpec, EnterSpec, GateSpec
from machine_core.improve.gate.revise import ReviseSpec
from machine_core.improve.gate.waves import DealSpec
from machine_core.improve.optimize.job import OptimizeSpec
from machine_core.improve.optimize.lessons import LessonsSpec
from machine_core.improve.specialize.job import SpecializeSpec
from machine_core.improve.specialize.more_cases import DraftCasesSpec
from machine_core.improve.specialize.steps import AuthorSpec, ScreenSpec, StudySpec, ValidateSpec
from machine_core.improve.train.finetune import FinetuneSpec
from machine_core.improve.train.job import ChooseSpec, PlanSpec, TrainSpec
from machine_core.improve.train.rl.job import RlSpec
from machine_core.improve.train.rl.steps import ConcludeSpec, RolloutsSpec, UpdateSpec
from machine_core.jobs.agree import AgreeSpec
from machine_core.jobs.ask import AskSpec
from machine_core.jobs.check_cases import CheckCasesSpec
from machine_core.jobs.grade import GradeSpec
from machine_core.jobs.matrix import MatrixSpec
from machine_core.jobs.pick import PickSpec
from machine_core.jobs.spec import JobSpec
from machine_core.jobs.suite import FamilySpec, SuiteSpec

_Submitted: TypeAlias = (
    EvolveSpec
    | SuiteSpec
    | FamilySpec
    | MatrixSpec
    | GradeSpec
    | CheckCasesSpec
    | CompareSpec
    | GateSpec
    | OptimizeSpec
    | AgreeSpec
    | TrainSpec
    | FinetuneSpec
    | SpecializeSpec
    | DraftCasesSpec
)

# Only another job may start these. Submitted alone, `decide` would store any verdict that it was handed.
_Steps: TypeAlias = (
    AskSpec
    | ReviseSpec
    | EnterSpec
    | DealSpec
    | DecideSpec
    | LessonsSpec
    | PlanSpec
    | ChooseSpec
    | PickSpec
    | RlSpec
    | RolloutsSpec
    | UpdateSpec
    | ConcludeSpec
    | StudySpec
    | AuthorSpec
    | ValidateSpec
    | ScreenSpec
    | ProposerSpec
    | BrowseSpec
    | BuildSpec
    | EvaluateSpec
    | ScoreSpec
    | SubmitSpec
    | OutsideProposalSpec
)

AnySpec: TypeAlias = Annotated[_Submitted, Field(discriminator="kind")]

SPECS: dict[str, type[JobSpec]] = {
    kind: spec for spec in get_args(_Submitted | _Steps) for kind in get_args(spec.model_fields["kind"].annotation)
}
