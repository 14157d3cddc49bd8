"""A Docker engine of the tests' own, from the programs that scripts/install-docker unpacks."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.containers import BASE
from tests.support.waiting import until


class DockerEngine:
    """It runs in an empty network namespace, so it can reach no image registry. `env` points a client at it."""

    def __init__(self, programs: Path):
        assert os.geteuid() == 0, "Only root can start a Docker engine."
        # A socket's path must be short, and pytest's folders are not.
        self._folder = folder = Path(tempfile.mkdtemp(prefix="machine-docker-"))
        self._log = folder / "log"
        self.env = {
            "PATH": f"{programs}:{os.environ['PATH']}:/usr/sbin",
            "DOCKER_HOST": f"unix://{folder}/socket",
            "DOCKER_CONFIG": str(folder),
        }
        (folder / "config.json").write_text(json.dumps({"cliPluginsExtraDirs": [str(programs)]}))
        settings = {"hosts": [self.env["DOCKER_HOST"]], "pidfile": f"{folder}/pid", "debug": True}
        settings |= {"data-root": f"{folder}/data", "exec-root": f"{folder}/run"}
        # Where the host runs containerd, this keeps our containers apart from those of its own Docker.
        settings |= {"containerd-namespace": f"machine-{os.getpid()}"}
        settings |= {"bridge": "none", "iptables": False, "ip6tables": False}
        (folder / "daemon.json").write_text(json.dumps(settings))
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                ["unshare", "--net", "--mount", "dockerd", f"--config-file={folder}/daemon.json"],
                env=os.environ | self.env,
                stdout=log,
                stderr=log,
            )
        until(lambda: self._process.poll() is not None or "API listen on" in self._log.read_text())
        assert self._process.poll() is None, self._log.read_text()[-3000:]

    def __call__(self, *arguments, **how):
        done = subprocess.run(["docker", *arguments], env=os.environ | self.env, capture_output=True, text=True, **how)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def add_base_image(self, name):
        """Copy the tests' base image from podman, under the name of an image that would otherwise be pulled."""
        with subprocess.Popen(["podman", "save", "--quiet", BASE], stdout=subprocess.PIPE) as saving:
            self("load", stdin=saving.stdout)
        self("tag", BASE, name)

    def containers(self):
        """List them all, running or not."""
        return self("ps", "--all", "--quiet").split()

    def remove_containers(self):
        if left := self.containers():
            self("rm", "--force", *left)

    @property
    def containers_made(self):
        return self._count_posts("containers/create")

    @property
    def pulls(self):
        return self._count_posts("images/create")

    def _count_posts(self, path):
        return sum("Calling POST" in line and path in line for line in self._log.read_text().splitlines())

    def close(self):
        try:
            self.remove_containers()
        finally:
            self._process.terminate()
            self._process.wait()
            shutil.rmtree(self._folder)
