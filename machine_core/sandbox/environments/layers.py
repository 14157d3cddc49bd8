"""An environment has layers: an unpacked image, and over it the project with whatever its set-up command wrote.

So a hundred commits of one project share one base on disk.
"""

import json
import os
import shutil
import subprocess
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from machine_core.records.base import new_id
from machine_core.records.environment import Environment
from machine_core.records.limits import MIB
from machine_core.sandbox.backend import BuildFailed, Limits, Progress, SetupCommandFailed
from machine_core.sandbox.bubblewrap.command_line import HOSTS, USUAL_VARIABLES, as_options, sandbox_user
from machine_core.sandbox.bubblewrap.programs import SYSTEM_PATH, is_system, programs_for
from machine_core.sandbox.environments import recipes
from machine_core.sandbox.environments.cache import BuildLog, Cache, Layer
from machine_core.sandbox.environments.overlay import UPPER, Overlay
from machine_core.sandbox.environments.settings import EnvironmentSettings
from machine_core.sandbox.folder import MOUNT_POINT, Folder

_ENGINES = ("podman", "buildah", "docker")

LINKS = "/dev/programs"

_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_CERTIFICATES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_SOURCE = "/dev/source"


def build_base(environment: Environment, engine: str | None, folder: Path, log: BuildLog) -> Layer:
    root, config = folder / "root", dict[str, Any]()
    if archive := recipes.root_archive(environment):
        _unpack_root(archive, root, log)
    elif not environment.is_on_host:
        dockerfile = recipes.dockerfile_of(environment, folder, log)
        config = _export(engine or _engine(), dockerfile, folder / "image.tar", log)
        _unpack_root(folder / "image.tar", root, log)
    with closing(Folder(root, mount_point="")) as files:
        files.write("etc/hosts", HOSTS.read_bytes())
        files.write("etc/resolv.conf", b"")
    for name in ("proc", "dev", "tmp", "root"):
        if (root / name).is_symlink():
            (root / name).unlink()
        (root / name).mkdir(exist_ok=True)
    give_to_sandbox_user(root, log)
    return Layer.of_config(config)


def _unpack_root(archive: Path, into: Path, log: BuildLog) -> None:
    recipes.unpack(archive, into, log, "--anchored", "--exclude=dev/*", "--exclude=./dev/*")
    log.run("Unpacking", ["chmod", "-R", "u+rwX,ug-s", into])


def give_to_sandbox_user(folder: Path, log: BuildLog) -> None:
    """Commands are root inside, and so must own everything."""
    if os.geteuid() == 0:
        log.run("Unpacking", ["chown", "-hR", "{}:{}".format(*sandbox_user()), folder])


def _engine() -> str:
    if engine := next(filter(shutil.which, _ENGINES), None):
        return engine
    raise BuildFailed("An environment is built by podman, buildah or Docker, and none is here. Install one.")


def _export(engine: str, dockerfile: Path, archive: Path, log: BuildLog) -> dict[str, Any]:
    """Return the image's configuration. The engine keeps no image or container of ours."""
    name = f"machine-environment-{new_id()}".lower()
    tag = f"localhost/{name}"
    build: list[str | Path] = [engine, "build", "--tag", tag, "--file", dockerfile]
    try:
        if engine == "buildah":
            log.run("buildah build", [*build, "--output", f"type=tar,dest={archive}", dockerfile.parent])
            described = json.loads(log.output("Inspecting", [engine, "inspect", "--type", "image", tag]))
            return dict(described["OCIv1"].get("config") or {})
        log.run(f"{engine} build", [*build, dockerfile.parent])
        log.run("Exporting", [engine, "create", "--name", name, tag, "sh"])
        log.run("Exporting", [engine, "export", "--output", archive, name])
        return dict(json.loads(log.output("Inspecting", [engine, "image", "inspect", tag]))[0].get("Config") or {})
    finally:
        if shutil.which(engine):
            subprocess.run([engine, "rm", name], capture_output=True)
            subprocess.run([engine, "rmi", tag], capture_output=True)


def python_path() -> str:
    """This goes at the front of PATH, where the worker's programs are the base."""
    return ":".join([LINKS, *map(str, programs_for("python", []).search_path)])


def host_options(
    overlay: Overlay, command: Sequence[str], *, as_base: bool, path: str, links: Collection[str] = ()
) -> list[str]:
    """Unless `as_base`, the image's programs and libraries come first. Nothing is mounted through one of `links`."""
    programs, options = programs_for(command[0], command[1:]), list[str]()
    folders = [folder for folder in programs.folders if not any(map(folder.is_relative_to, links))]
    system = [folder for folder in folders if is_system(folder)]
    others = [folder for folder in folders if folder not in system]
    for folder in system if as_base else ():
        options += ["--ro-bind", str(folder), str(folder)]
    for folder, shared in zip(others, overlay.share(others), strict=True):
        options += ["--ro-bind", shared, str(folder)]
    for folder in programs.concealed:
        if any(map(folder.is_relative_to, folders if as_base else others)):
            options += ["--tmpfs", str(folder), "--remount-ro", str(folder)]
    for name, file in programs.links.items():
        options += ["--symlink", str(file), f"{LINKS}/{name}"]
    return options + as_options(programs.environment | {"PATH": path if as_base else f"{path}:{python_path()}"})


@dataclass(frozen=True)
class LayerStack:
    cache: Path
    layers: list[str]  # the top one first
    variables: dict[str, str]
    workdir: str
    entrypoint: list[str]
    is_on_host: bool


@contextmanager
def built(environment: Environment, settings: EnvironmentSettings, progress: Progress) -> Iterator[LayerStack]:
    cache, seconds = Cache(settings, progress), environment.build_seconds
    with ExitStack() as held:
        build = partial(build_base, environment, settings.builder)
        base = held.enter_context(cache.layer(recipes.base_recipe(environment), build, seconds))
        path = f"{python_path()}:{SYSTEM_PATH}" if environment.is_on_host else SYSTEM_PATH
        variables = USUAL_VARIABLES | {"HOME": "/root", "USER": "root", "PATH": path} | base.variables
        variables = recipes.with_own_variables(environment, variables)
        usual = base.workdir if base.workdir.strip("/") else MOUNT_POINT
        workdir = os.path.normpath(environment.workdir or usual)
        entrypoint = base.entrypoint if environment.entrypoint else []
        result = LayerStack(cache.folder, [f"{base.key}/root"], variables, workdir, entrypoint, environment.is_on_host)
        if recipe := recipes.project_recipe(environment, base.key, workdir):
            build = partial(_build_project, environment, result, settings)
            result.layers.insert(0, f"{held.enter_context(cache.layer(recipe, build, seconds)).key}/root")
        yield result


def _build_project(
    environment: Environment, base: LayerStack, settings: EnvironmentSettings, folder: Path, log: BuildLog
) -> Layer:
    limits = Limits(settings.memory_mb * MIB, settings.processes, settings.disk_mb * MIB, settings.files)
    passed_on = (*_PROXIES, *(_CERTIFICATES if base.is_on_host else ()))
    variables = {name: os.environ[name] for name in passed_on if name in os.environ} | base.variables
    with closing(Overlay(base.cache, base.layers, limits)) as overlay:
        options = list[str]()
        if recipes.fetch_source(environment, source := folder / "source", log):
            give_to_sandbox_user(source, log)
            options = ["--ro-bind", *overlay.share([source]), _SOURCE]
        for step, script in recipes.project_steps(environment, _SOURCE):
            command = ["/bin/sh", "-ec", script, base.workdir, environment.commit or ""]
            host = host_options(overlay, command, as_base=True, path=variables["PATH"]) if base.is_on_host else []
            line = overlay.command_line(
                command, variables, [*host, *(_network() if step == recipes.SETUP else options)]
            )
            log.run(step, line, SetupCommandFailed, env={})
        log.run("Saving", [*overlay.entering, "cp", "-a", "--preserve=xattr", f"{UPPER}/.", folder / "root"])
    return Layer()


def _network() -> list[str]:
    names = [path for path in ("/etc/resolv.conf", "/etc/hosts") if Path(path).exists()]
    return ["--share-net", *(part for path in names for part in ("--ro-bind", path, path))]
