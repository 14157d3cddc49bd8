"""An environment's base: an image, built or pulled by whichever engine is here, and unpacked into a folder."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any

from machine_core.records.base import new_id
from machine_core.records.environment import ROOT_ARCHIVES, Environment, tar_of
from machine_core.sandbox.backend import BuildFailed
from machine_core.sandbox.bubblewrap.command_line import HOSTS, sandbox_user
from machine_core.sandbox.environments.cache import BuildLog, Layer
from machine_core.sandbox.folder import Folder

_ENGINES = ("podman", "buildah", "docker")


def base_recipe(environment: Environment) -> object:
    if environment.is_on_host:
        return [sys.prefix, sys.version]  # which what is set up over it will depend on
    if archive := _root_archive(environment):
        try:
            return _digest(archive, archive.stat().st_mtime_ns)
        except OSError as error:
            raise BuildFailed(f"Cannot read the image {archive}: {error.strerror}. Put it on every worker.") from None
    return [environment.image, environment.dockerfile, environment.context]


def build_base(environment: Environment, engine: str | None, folder: Path, log: BuildLog) -> Layer:
    root, config = folder / "root", dict[str, Any]()
    if archive := _root_archive(environment):
        unpack(archive, root, log)
    elif not environment.is_on_host:
        config = _export(engine or _engine(), _dockerfile(environment, folder, log), folder / "image.tar", log)
        unpack(folder / "image.tar", root, log)
    with closing(Folder(root, mount_point="")) as files:
        files.write("etc/hosts", HOSTS.read_bytes())
        files.write("etc/resolv.conf", b"")
    for name in ("proc", "dev", "tmp", "root"):
        if (root / name).is_symlink():
            (root / name).unlink()
        (root / name).mkdir(exist_ok=True)
    give_to_sandbox_user(root, log)
    variables = dict(setting.partition("=")[::2] for setting in config.get("Env") or ())
    return Layer(variables=variables, workdir=config.get("WorkingDir") or "", entrypoint=config.get("Entrypoint") or [])


def unpack(archive: Path, into: Path, log: BuildLog) -> None:
    into.mkdir(exist_ok=True)
    no_devices = ("--anchored", "--exclude=dev/*", "--exclude=./dev/*")
    log.run("Unpacking", ["tar", "-xpf", archive, "-C", into, "--no-same-owner", *no_devices])
    log.run("Unpacking", ["chmod", "-R", "u+rwX,ug-s", into])


def unpack_text(packed: str, into: Path, log: BuildLog) -> None:
    into.with_suffix(".tgz").write_bytes(tar_of(packed))
    unpack(into.with_suffix(".tgz"), into, log)


def give_to_sandbox_user(folder: Path, log: BuildLog) -> None:
    """Commands are root inside, and so must own everything."""
    if os.geteuid() == 0:
        log.run("Unpacking", ["chown", "-hR", "{}:{}".format(*sandbox_user()), folder])


def _root_archive(environment: Environment) -> Path | None:
    image = environment.image or ""
    return Path(image) if image.startswith("/") and image.endswith(ROOT_ARCHIVES) else None


@lru_cache(maxsize=64)
def _digest(path: Path, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _engine() -> str:
    if engine := next(filter(shutil.which, _ENGINES), None):
        return engine
    raise BuildFailed("An environment is built by podman, buildah or Docker, and none is here. Install one.")


def _dockerfile(environment: Environment, folder: Path, log: BuildLog) -> Path:
    context = folder / "context"
    if environment.context and environment.dockerfile:
        unpack_text(environment.context, context, log)
        return context / Path(environment.dockerfile).name
    context.mkdir()
    (context / "Dockerfile").write_text(f"FROM {environment.image}\n")
    return context / "Dockerfile"


def _export(engine: str, dockerfile: Path, archive: Path, log: BuildLog) -> dict[str, Any]:
    """Gives the image's configuration. The engine keeps no image or container of ours."""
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
