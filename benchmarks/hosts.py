"""Several hosts on one machine: network namespaces on a bridge that has no way out.

They are set up as Debian and Ubuntu do it, so a host's own name resolves to 127.0.1.1. Each has a disk of its own.
"""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.servers import wait_for

# Runs a command in namespaces of its own, where it may make hosts. When it ends, so does all that it started.
ISOLATED = (
    "unshare",
    "--map-root-user",
    "--net",
    "--mount",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
)
LOCAL_DISK = Path("/mnt")  # the same path on each host, and another folder


def can_isolate() -> bool:
    return (
        subprocess.run(
            [*ISOLATED, "ip", "link", "add", "probe", "type", "bridge"], capture_output=True
        ).returncode
        == 0
    )


class Host:
    def __init__(self, number: int, holder: int, environment: Mapping[str, str]) -> None:
        """`holder` is a process that keeps the host's namespaces."""
        self.name, self.address = f"host{number}", f"10.77.0.{number}"
        self.holder, self.environment = holder, environment

    def command(self, *words: Any) -> list[str]:
        enter = ["nsenter", f"--target={self.holder}", "--net", "--uts", "--mount"]
        return [*enter, "env", f"--chdir={LOCAL_DISK}", *map(str, words)]

    def run(self, *words: Any) -> None:
        subprocess.run(self.command(*words), env=self.environment, check=True)

    def start(self, *words: Any, **options: Any) -> subprocess.Popen[str]:
        return subprocess.Popen(self.command(*words), env=self.environment, text=True, **options)


def make_hosts(count: int, folder: Path, environment: Mapping[str, str]) -> Sequence[Host]:
    """The caller must run under ISOLATED. It can reach the hosts, and they can reach it at `10.77.0.254`."""
    _ip("link add switch up type bridge", "address add 10.77.0.254/24 dev switch")
    hosts = [Host(number, _holder(), environment) for number in range(1, count + 1)]
    (folder / "nsswitch.conf").write_text("hosts: files\n")
    for number, host in enumerate(hosts):
        interface = f"ens{number}"  # no name is right for all of them
        _ip(f"link add {host.name} up master switch type veth peer name {interface} netns {host.holder}")
        others = [f"{other.address} {other.name}\n" for other in hosts if other is not host]
        (own := folder / host.name / "disk").mkdir(parents=True)
        (own.parent / "hosts").write_text(
            "".join(["127.0.0.1 localhost\n", f"127.0.1.1 {host.name}\n", *others])
        )
        host.run("hostname", host.name)
        host.run("mount", "--bind", own.parent / "hosts", "/etc/hosts")
        host.run("mount", "--bind", folder / "nsswitch.conf", "/etc/nsswitch.conf")
        host.run("mount", "--bind", own, LOCAL_DISK)
        host.run("ip", "address", "add", f"{host.address}/24", "dev", interface)
        for name in ("lo", interface):
            host.run("ip", "link", "set", name, "up")
    return hosts


def _holder() -> int:
    process = subprocess.Popen(["unshare", "--net", "--uts", "--mount", "sleep", "infinity"])
    wait_for(lambda: Path(f"/proc/{process.pid}/comm").read_text() == "sleep\n", "a namespace", every=0.01)
    return process.pid


def _ip(*commands: str) -> None:
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)
