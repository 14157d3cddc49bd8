"""Every kind of job."""

from typing import Annotated, TypeAlias, get_args

from pydantic import Field

from machine_core.improve.ask import AskSpec
from machine_core.improve.compare import CompareSpec
from machine_core.improve.evolve.kinds import EvolveSteps
from machine_core.improve.evolve.search import EvolveSpec
from machine_core.improve.gating import DecideSpec, EnterSpec, GateSpec
from machine_core.improve.lessons import LessonsSpec
from machine_core.improve.optimize import OptimizeSpec
from machine_core.improve.revise import ReviseSpec
from machine_core.improve.specialize.job import SpecializeSpec, SpecializeStep
from machine_core.improve.train import ChooseSpec, PlanSpec, TrainSpec
from machine_core.jobs.agree import AgreeSpec
from machine_core.jobs.check_cases import CheckCasesSpec
from machine_core.jobs.finetune import FinetuneSpec
from machine_core.jobs.grade import GradeSpec
from machine_core.jobs.spec import JobSpec
from machine_core.jobs.suite import FamilySpec, SuiteSpec

_Submitted: TypeAlias = (
    EvolveSpec
    | SuiteSpec
    | FamilySpec
    | GradeSpec
    | CheckCasesSpec
    | CompareSpec
    | GateSpec
    | OptimizeSpec
    | AgreeSpec
    | TrainSpec
    | FinetuneSpec
    | SpecializeSpec
)

# Only another job may start these. Submitted alone, `decide` would store any verdict that it was handed.
_Steps: TypeAlias = (
    EvolveSteps | AskSpec | ReviseSpec | EnterSpec | DecideSpec | LessonsSpec | PlanSpec | ChooseSpec | SpecializeStep
)

AnySpec: TypeAlias = Annotated[_Submitted, Field(discriminator="kind")]

SPECS: dict[str, type[JobSpec]] = {
    kind: spec for spec in get_args(_Submitted | _Steps) for kind in get_args(spec.model_fields["kind"].annotation)
}
