"""Every kind of job."""

from typing import Annotated, TypeAlias, get_args

from pydantic import Field

from machine_core.jobs.check_cases import CheckCasesSpec
from machine_core.jobs.grade import GradeSpec
from machine_core.jobs.spec import JobSpec
from machine_core.jobs.suite import FamilySpec, SuiteSpec

_Specs: TypeAlias = SuiteSpec | FamilySpec | GradeSpec | CheckCasesSpec

AnySpec: TypeAlias = Annotated[_Specs, Field(discriminator="kind")]

SPECS: dict[str, type[JobSpec]] = {
    kind: spec for spec in get_args(_Specs) for kind in get_args(spec.model_fields["kind"].annotation)
}
