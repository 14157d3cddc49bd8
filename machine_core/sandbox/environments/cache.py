"""Layers are built once on each host, and kept under the hash of what they were made from. Processes share them."""

import fcntl
import hashlib
import json
import os
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from pydantic import Field

from machine_core.records.base import Record
from machine_core.records.environment import HealthCheck
from machine_core.records.text import excerpt, printable
from machine_core.sandbox.backend import WAITING, BuildFailed, Progress, SetupCommandFailed
from machine_core.sandbox.environments.settings import EnvironmentSettings

_QUOTED_BYTES = 1500

_ABOUT = "about.json"


@dataclass(frozen=True)
class BuildLog:
    path: Path
    deadline: float  # by the monotonic clock
    progress: Progress

    def run(
        self, step: str, command: Sequence[str | Path], failure: type[BuildFailed] = BuildFailed, **how: Any
    ) -> None:
        with self.path.open("ab", buffering=0) as log:
            log.write(f"[{step}]\n".encode())
            self.progress(step)
            how.setdefault("stdout", log)
            try:
                process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log, start_new_session=True, **how)
            except OSError as error:
                raise BuildFailed(f"An environment needs {command[0]}: {error.strerror}. Install it.") from None
        try:
            while not _has_ended(process):
                self.progress(excerpt(self._tail().rpartition("\n")[2], 100))
                if time.monotonic() > self.deadline:
                    raise self.failure(f'{step} ran out of time. Raise "build_seconds"', failure)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if process.returncode:
            raise self.failure(f"{step} ended with code {process.returncode}", failure)

    def output(self, step: str, command: Sequence[str | Path]) -> str:
        with self.path.with_suffix(".out").open("w+") as out:
            Path(out.name).unlink()
            self.run(step, command, stdout=out)
            out.seek(0)
            return out.read().strip()

    def failure(self, cause: str, kind: type[BuildFailed] = BuildFailed) -> BuildFailed:
        return kind(f"The environment could not be built: {cause}. The log, {self.path}, ends:\n{self._tail()}")

    def _tail(self) -> str:
        with self.path.open("rb") as log:
            log.seek(max(0, self.path.stat().st_size - _QUOTED_BYTES))
            return printable(log.read().decode(errors="replace").replace("\r", "\n")).strip()


def _has_ended(process: subprocess.Popen[bytes]) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(0.5)
    return process.returncode is not None


class EngineImage(Record):
    engine: str
    tag: str
    parts: dict[str, int] = Field(description="The size of each of its layers, which other images may share.")

    def obeys(self, *command: str) -> bool:
        """Return whether the engine could do this to it."""
        with suppress(OSError):
            return not subprocess.run([self.engine, "image", *command, self.tag], capture_output=True).returncode
        return False


class Layer(Record):
    """Its files are in KEY/root, or in an engine's `image`. The rest is what its image says of commands."""

    key: str = ""
    size: int = 0
    variables: dict[str, str] = Field(default_factory=dict)
    workdir: str = ""
    entrypoint: list[str] = Field(default_factory=list)
    image: EngineImage | None = None
    health_check: HealthCheck | None = None

    @property
    def parts(self) -> dict[str, int]:
        return self.image.parts if self.image else {self.key: self.size}

    @classmethod
    def of_config(cls, config: Mapping[str, Any]) -> "Layer":
        variables = dict(setting.partition("=")[::2] for setting in config.get("Env") or ())
        return cls(
            variables=variables, workdir=config.get("WorkingDir") or "", entrypoint=config.get("Entrypoint") or []
        )


Builder = Callable[[Path, BuildLog], Layer]  # fills FOLDER/root, and may use the rest of the folder


class Cache:
    def __init__(self, settings: EnvironmentSettings, progress: Progress) -> None:
        self.folder = settings.cache.absolute()
        self._most_bytes = settings.cache_gb * 2**30
        self._progress = progress
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise BuildFailed(f"Cannot make {self.folder}: {error.strerror}. Set MACHINE_ENV_CACHE.") from None

    @contextmanager
    def layer(self, recipe: object, build: Builder, seconds: float) -> Iterator[Layer]:
        """The layer is built if it is not here, and is safe from pruning while it is held."""
        key = key_of(recipe)
        about, asked = self.folder / key / _ABOUT, time.time()
        with self.locked(f"{key}.use", fcntl.LOCK_SH):
            if not _is_built(about):
                with self.locked(f"{key}.build"):
                    if not _is_built(about):
                        self._repeat_failure(key, since=asked)
                        self._build(key, build, seconds)
                self.prune()
            os.utime(about)
            yield Layer.model_validate_json(about.read_bytes())

    def prune(self) -> None:
        """Remove what killed builds left, and then the least recently used layers until the rest fit."""
        layers = []
        for folder in filter(Path.is_dir, self.folder.glob("?" * 24)):
            try:
                about = folder / _ABOUT
                layers.append((about.stat().st_mtime, folder, Layer.model_validate_json(about.read_bytes()).parts))
            except FileNotFoundError:
                self._remove_unless_used(folder)
        users = Counter(part for _, _, parts in layers for part in parts.items())
        total = sum(size for _, size in users)
        for _, folder, parts in sorted(layers):
            if total > self._most_bytes and self._remove_unless_used(folder):
                users.subtract(parts.items())
                total -= sum(size for name, size in parts.items() if not users[name, size])

    def _remove_unless_used(self, folder: Path) -> bool:
        with folder.with_suffix(".use").open("a") as lock:
            if is_free := _try_lock(lock, fcntl.LOCK_EX):
                if (layer := _read(folder / _ABOUT)) and layer.image:
                    layer.image.obeys("rm")
                (folder / _ABOUT).unlink(missing_ok=True)
                folder.with_suffix(".log").unlink(missing_ok=True)
                _remove(folder)
        return is_free

    def _build(self, key: str, build: Builder, seconds: float) -> None:
        folder = self.folder / key
        log = BuildLog(folder.with_suffix(".log"), time.monotonic() + seconds, self._progress)
        log.path.write_bytes(b"")
        _remove(folder)
        (folder / "root").mkdir(parents=True)
        try:
            layer = build(folder, log)
            _remove(*(path for path in folder.iterdir() if path.name != "root"))
            size = layer.size or int(log.output("Measuring", ["du", "-sk", folder]).split()[0]) * 1024
            if size > self._most_bytes:
                raise log.failure(f"its {size / 2**30:.2g} GiB do not fit the cache. Raise MACHINE_ENV_CACHE_GB")
        except BaseException as error:
            if isinstance(error, BuildFailed):
                folder.with_suffix(".failed").write_text(
                    json.dumps([time.time(), isinstance(error, SetupCommandFailed), str(error)])
                )
            _remove(folder)
            raise
        (folder / "draft").write_text(layer.model_copy(update={"key": key, "size": size}).model_dump_json())
        (folder / "draft").rename(folder / _ABOUT)

    def _repeat_failure(self, key: str, since: float) -> None:
        """Those who waited for a build that failed do not each try it again."""
        with suppress(FileNotFoundError, ValueError):
            when, was_setup, message = json.loads((self.folder / f"{key}.failed").read_bytes())
            if when > since:
                raise (SetupCommandFailed if was_setup else BuildFailed)(message)

    @contextmanager
    def locked(self, name: str, kind: int = fcntl.LOCK_EX) -> Iterator[None]:
        with (self.folder / name).open("a") as lock:
            while not _try_lock(lock, kind):
                self._progress(WAITING)
                time.sleep(0.1)
            yield


def key_of(recipe: object) -> str:
    return hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:24]


def _read(about: Path) -> Layer | None:
    return Layer.model_validate_json(about.read_bytes()) if about.exists() else None


def _is_built(about: Path) -> bool:
    """A person may have pruned the engine's images."""
    layer = _read(about)
    return layer is not None and (not layer.image or layer.image.obeys("inspect"))


def _try_lock(file: IO[Any], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _remove(*paths: Path) -> None:
    """An image's folders may forbid writing."""
    if found := [path for path in paths if path.exists()]:
        subprocess.run(["chmod", "-Rf", "u+rwX", *found])
        subprocess.run(["rm", "-rf", *found])
