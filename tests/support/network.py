"""A second host on this computer: a network namespace at the end of a link that can be cut."""

import os
import subprocess


def _ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, env={"PATH": f"{os.environ['PATH']}:/usr/sbin"})


class OtherHost:
    def __init__(self):
        self.name = f"machine{os.getpid()}"
        subnet = f"10.213.{os.getpid() % 250}"
        self.our_address = f"{subnet}.1"
        _ip("netns", "add", self.name)
        _ip("link", "add", self.name, "type", "veth", "peer", "name", "eth0", "netns", self.name)
        _ip("address", "add", f"{self.our_address}/30", "dev", self.name)
        _ip("link", "set", self.name, "up")
        _ip("-n", self.name, "address", "add", f"{subnet}.2/30", "dev", "eth0")
        self.set_link("up")

    def set_link(self, state):
        _ip("-n", self.name, "link", "set", "eth0", state)

    def prefix(self, hidden):
        """Put before a command to run it there, where the folder `hidden` is empty."""
        return ["ip", "netns", "exec", self.name, "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(hidden)]

    def close(self):
        _ip("link", "delete", self.name)
        _ip("netns", "delete", self.name)
