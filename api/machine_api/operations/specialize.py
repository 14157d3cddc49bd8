"""This operation has a model write a child machine, which the client then puts into the working tree."""

import hashlib
import shutil
from collections import Counter
from pathlib import Path

from pydantic import Field

from machine_api.client import Client
from machine_api.options import JobOptions
from machine_api.service.records import Job
from machine_api.workspace.working_tree import Rewrite
from machine_core.definition.loading import approved, unapproved_paths
from machine_core.definition.machine import check_name
from machine_core.definition.manifest import Manifest
from machine_core.definition.side_files import MODEL_FILE
from machine_core.definition.snapshot import CASE_FILES, MACHINE_FILE
from machine_core.definition.workspace import Workspace
from machine_core.improve.specialize.author import AUTHOR_MODEL
from machine_core.improve.specialize.draft import CODE_FILES, FILES, SLUG, Brief, hidden_test_criteria
from machine_core.improve.specialize.job import Specialized, SpecializeOptions, SpecializeSpec
from machine_core.improve.specialize.steps import Author
from machine_core.records.base import new_id
from machine_core.records.case import Case
from machine_core.records.errors import Conflict, MachineError

_CHILD_FILES = (*FILES, MODEL_FILE)  # an old model.json would override the model asked for
_SMALL_CASE = 10_000


class Authoring(JobOptions):
    author_model: str | None = Field(
        None, description=f"Have this model do the writing. The default is {AUTHOR_MODEL}."
    )

    def _author(self, client: Client, model: str | None) -> Author:
        return Author(model=model and client.model_options(self.with_model(model)).model, effort=self.effort)


class Specialize(SpecializeOptions, Authoring):
    """Here --model names the child's model, and --effort applies to the model that writes the child. The child cannot
    run until you review it with `machine approve`."""

    name: str = Field(description="Name the parent machine.")
    focus: str = Field(description="Say what the child should be good at.")
    slug: str | None = Field(
        None, description="Set the last part of the child's name. By default, the model chooses it."
    )
    overwrite: bool = Field(False, description="Replace an existing child that has the same name.")
    reuse_cases: bool = Field(False, description="Rewrite the child that --slug names, and keep its cases.")

    def perform(self, client: Client) -> Job:
        workspace = client.workspace
        if not self.focus.strip():
            raise MachineError('The focus is empty. Say what the child is to be good at: --focus "timezone bugs"')
        if self.slug is not None and not SLUG.fullmatch(self.slug):
            raise MachineError(
                f"{self.slug!r} cannot be a slug. Use 2 to 31 of a-z, 0-9 and '-', starting with a letter."
            )
        parent = client.upload(workspace.load(self.name))
        check_name(f"{parent.name}/{self.slug or 'child'}")
        hidden_tests = _reused_have_hidden_tests(workspace, parent, self.slug) if self.reuse_cases else None
        taken, replaceable = _places(workspace.machines / parent.name, self)
        if not workspace.case_file(parent.name):
            raise MachineError(f"{parent.name} has no cases to show the author. Write one or two in its cases.json.")
        brief = Brief(
            parent=parent,
            focus=self.focus.strip(),
            examples=typical_cases(list(workspace.cases(parent.name))),
            slug=self.slug,
            taken=taken,
            model=self.model and self.model.strip(),
            reused_have_hidden_tests=hidden_tests,
        )
        author = self._author(client, self.author_model)
        spec = SpecializeSpec(brief=brief, author=author, replaceable=replaceable, **self.given(SpecializeOptions))
        return client.submit(spec, self, self.with_model(self.author_model))


def _places(folder: Path, how: Specialize) -> tuple[list[str], dict[str, dict[str, str]]]:
    """Give the slugs that are taken, and the files that may be replaced under each of the others."""
    entries = [path for path in folder.iterdir() if path.is_dir() or path.suffix == ".py"]
    children = [path for path in entries if (path / MACHINE_FILE).is_file()]
    if how.reuse_cases:
        free = [folder / str(how.slug)]
    else:
        free = [path for path in children if how.overwrite and how.slug in (None, path.name)]
    taken = sorted({path.stem.lower() for path in entries if path not in free and SLUG.fullmatch(path.stem.lower())})
    if how.slug in taken:
        remedy = "Give --overwrite, or" if folder / how.slug in children else "It is no machine, so"
        raise Conflict(f"{folder / how.slug} is taken. {remedy} choose another --slug.")
    return taken, {path.name: _digests(_present(path, with_cases=not how.reuse_cases)) for path in free}


def _reused_have_hidden_tests(workspace: Workspace, parent: Manifest, slug: str | None) -> bool:
    if slug is None:
        raise MachineError("--reuse-cases needs --slug, to say whose cases.")
    name, sides = f"{parent.name}/{slug}", []
    for held_out in (False, True):
        file = workspace.case_file(name, held_out=held_out)
        if file is None or file.parent != workspace.machines / name:
            missing = workspace.machines / name / ("holdout.json" if held_out else "cases.json")
            raise MachineError(f"There is no {missing} to reuse. Write it, or leave out --reuse-cases.")
        sides.append(any(case.has_hidden_tests for case in workspace.cases(name, held_out=held_out)))
    if not all(sides) and (needing := hidden_test_criteria(parent)):
        raise MachineError(
            f"{name} inherits {needing[0]}, which needs hidden tests that its cases lack. "
            "Add some to both case files, or leave out --reuse-cases."
        )
    return all(sides)


def typical_cases(cases: list[Case]) -> list[Case]:
    """Choose three of the commonest shape, and of those first the small ones that have everything."""

    def shape(case: Case) -> tuple[bool, bool]:
        return case.is_code, case.expected is not None

    ((usual, _),) = Counter(map(shape, cases)).most_common(1)
    typical = [case for case in cases if shape(case) == usual]
    return sorted(typical, key=lambda case: (len(case.model_dump_json()) > _SMALL_CASE, not case.hidden))[:3]


def write_child(workspace: Workspace, job: Job, result: Specialized) -> list[str]:
    """Write all of the job's files, or none. Return the paths that changed, of which a repeat has none."""
    name, again = result.child.name, f"then write the child with: machine watch {job.job}"
    if job.project != workspace.project or job.machine not in workspace.names():
        raise Conflict(f"This is not the workspace of {job.machine} in project {job.project}. Go there, {again}")
    files = {file: text.encode() for file, text in result.files.items()}
    code = {file: files.get(file, b"") for file in CODE_FILES}
    is_as_promised = files.keys() <= {*FILES, *CASE_FILES} and len(unapproved_paths(code)) == len(code)
    if not is_as_promised or name.rpartition("/")[0] != job.machine:
        raise MachineError(f"The result of job {job.job} is not a marked child of {job.machine}. Nothing was written.")

    folder = workspace.machines / name
    present = _present(folder, with_cases=result.cases is not None)
    changes: dict[str, bytes | None] = {file: None for file in present if file not in files}
    changes |= {file: data for file, data in files.items() if present.get(file) not in (data, approved(data))}
    edited = [file for file, digest in _digests(present).items() if result.replaces.get(file) != digest]
    rewrite = Rewrite(
        workspace,
        {f"{name}/{file}": data for file, data in changes.items()},
        [f"{name}/{file}" for file in edited if file in changes],
    )
    rewrite.require_no_edits(f"Nothing was written. To have the job's version, move them aside, {again}")
    if folder.exists():
        return rewrite.apply()
    _create(folder, files)
    return list(rewrite.files)


def _create(folder: Path, files: dict[str, bytes]) -> None:
    staged = folder.with_name(f".{new_id()}")
    try:
        staged.mkdir()
        for file, content in files.items():
            (staged / file).write_bytes(content)
        staged.rename(folder)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _present(folder: Path, *, with_cases: bool) -> dict[str, bytes]:
    names = [*_CHILD_FILES, *(sorted(CASE_FILES) if with_cases else ())]
    return {name: (folder / name).read_bytes() for name in names if (folder / name).is_file()}


def _digests(files: dict[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
