"""The kinds of job that only a search may start."""

from typing import TypeAlias

from machine_core.improve.evolve.proposer import ProposerSpec
from machine_core.improve.evolve.steps import (
    BrowseSpec,
    BuildSpec,
    EvaluateSpec,
    OutsideProposalSpec,
    ScoreSpec,
    SubmitSpec,
)

EvolveSteps: TypeAlias = (
    ProposerSpec | BrowseSpec | BuildSpec | EvaluateSpec | ScoreSpec | SubmitSpec | OutsideProposalSpec
)
