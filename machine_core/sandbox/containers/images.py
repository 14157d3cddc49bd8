"""An environment becomes an image of the engine's, which shares its layers with others. The cache decides how long."""

import json
import shlex
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ByteSize, TypeAdapter

from machine_core.records.environment import Environment, HealthCheck
from machine_core.sandbox.backend import Progress, SetupCommandFailed
from machine_core.sandbox.bubblewrap.programs import SYSTEM_PATH
from machine_core.sandbox.containers.engine import succeeds
from machine_core.sandbox.environments import recipes
from machine_core.sandbox.environments.cache import Builder, BuildLog, Cache, EngineImage, Layer, key_of
from machine_core.sandbox.environments.settings import EnvironmentSettings

_SOURCE = "/machine-source"
_USUAL_CHECK_SECONDS = 30


@contextmanager
def built_image(
    engine: str, environment: Environment, settings: EnvironmentSettings, progress: Progress
) -> Iterator[Layer]:
    """The layer's `variables` and `workdir` are the environment's own, as its commands get them."""
    cache = Cache(settings, progress)
    with ExitStack() as held:

        def layer(recipe: object, build: Builder) -> Layer:
            return held.enter_context(cache.layer([engine, recipe], build, environment.build_seconds))

        base = layer(recipes.base_recipe(environment), partial(_build_base, engine, environment))
        variables = recipes.with_own_variables(environment, {"PATH": SYSTEM_PATH} | base.variables)
        base = base.model_copy(update={"variables": variables, "workdir": environment.workdir or base.workdir or "/"})
        if recipe := recipes.project_recipe(environment, base.key, base.workdir):
            project = layer(recipe, partial(_build_project, engine, environment, base))
            base = base.model_copy(update={"image": project.image})
        yield base


def _build_base(engine: str, environment: Environment, folder: Path, log: BuildLog) -> Layer:
    tag = _tag(folder)
    if archive := recipes.root_archive(environment):
        log.run("Importing the image", [engine, "import", archive, tag])
    elif not environment.image:
        dockerfile = recipes.dockerfile_of(environment, folder, log)
        log.run(f"{engine} build", _build_command(engine, dockerfile, tag))
    elif succeeds(engine, "image", "inspect", environment.image):
        log.run("Naming the image", [engine, "tag", environment.image, tag])
    else:  # It keeps only our name, so that it goes when the cache is full.
        name = _in_full(environment.image)
        log.run(f"{engine} pull", [engine, "pull", name])
        log.run("Naming the image", [engine, "tag", name, tag])
        succeeds(engine, "rmi", name)
    return _described(engine, tag, log)


def _build_project(engine: str, environment: Environment, base: Layer, folder: Path, log: BuildLog) -> Layer:
    assert base.image
    context = folder / "context"
    context.mkdir()
    lines = [f"FROM {base.image.tag}"]
    if has_source := recipes.fetch_source(environment, context / "source", log):
        lines.append(f"COPY source {_SOURCE}")
    variables = [f"{name}={base.variables[name]}" for name in environment.variables]
    scripts = [script for _, script in recipes.project_steps(environment, _SOURCE)]
    for script in (*scripts, *[f"rm -rf {_SOURCE}"] * has_source):
        words = ["env", *variables, "/bin/sh", "-ec", script, base.workdir, environment.commit or ""]
        lines.append(f"RUN {json.dumps(words)}")
    (context / "Dockerfile").write_text("\n".join(lines))
    log.run("Setting the project up", _build_command(engine, context / "Dockerfile", _tag(folder)), SetupCommandFailed)
    return _described(engine, _tag(folder), log)


def _tag(folder: Path) -> str:
    return f"localhost/machine-environment:{folder.name}"


def _build_command(engine: str, dockerfile: Path, tag: str) -> list[str | Path]:
    like_docker = ["--format=docker"] if engine == "podman" else []  # Its own format ignores SHELL.
    return [engine, "build", *like_docker, "--force-rm", "--tag", tag, "--file", dockerfile, dockerfile.parent]


def _in_full(image: str) -> str:
    """Docker takes a name without a host for one of its hub's, and podman does not."""
    host, slash, _ = image.partition("/")
    return image if slash and (host == "localhost" or "." in host or ":" in host) else f"docker.io/{image}"


def _described(engine: str, tag: str, log: BuildLog) -> Layer:
    (described,) = json.loads(log.output("Inspecting", [engine, "image", "inspect", tag]))
    config = described.get("Config") or {}
    history = [
        engine,
        "history",
        "--no-trunc",
        "--human=false",
        "--format={{.Size}}|{{.CreatedAt}} {{json .CreatedBy}}",
    ]
    parts, below = {}, ""
    for line in reversed(log.output("Inspecting", [*history, tag]).splitlines()):
        parts[below := key_of([below, line])] = int(TypeAdapter(ByteSize).validate_python(line.partition("|")[0]))
    check = _health_check(config.get("Healthcheck") or described.get("Healthcheck") or {})
    own = {"image": EngineImage(engine=engine, tag=tag, parts=parts), "size": described["Size"], "health_check": check}
    return Layer.of_config(config).model_copy(update=own)


def _health_check(given: Mapping[str, Any]) -> HealthCheck | None:
    """It gets as long to pass as the engine would give it, but is tried every second."""
    kind, *words = given.get("Test") or ["NONE"]
    if kind == "NONE":
        return None
    interval, timeout, start = (given.get(name, 0) / 1e9 for name in ("Interval", "Timeout", "StartPeriod"))
    return HealthCheck(
        command=" ".join(words) if kind == "CMD-SHELL" else shlex.join(words),
        timeout_sec=timeout or _USUAL_CHECK_SECONDS,
        start_period_sec=start + (interval or _USUAL_CHECK_SECONDS) * (given.get("Retries") or 3),
        start_interval_sec=1,
        retries=1,
    )
