"""What the local clusters share: zones, and the processes that run in them."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from firebrick.model.errors import SetupError

START_SECONDS = 180  # a dozen processes on a busy laptop
_NOBODY = 65534
_T = TypeVar("_T")


@dataclass(frozen=True)
class Zone:
    name: str
    region: str
    witness: bool = False
    host: str = "127.0.0.1"
    enter: tuple[str, ...] = ()
    """A command prefix that runs a program in this zone, such as `ip netns exec`."""


# The region of the first zone is the primary one.
LAYOUTS = {
    "single": (Zone("east-a", "east"),),
    "zones": (Zone("east-a", "east"), Zone("east-b", "east"), Zone("east-c", "east")),
    "regions": (
        Zone("east-a", "east"),
        Zone("east-b", "east"),
        Zone("west-a", "west"),
        Zone("west-b", "west"),
        Zone("north-a", "north", witness=True),
    ),
}


def find_program(name: str, source: str) -> Path:
    """Debian keeps PostgreSQL's programs off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), key=lambda path: float(path.parts[4]))
    if found := shutil.which(name) or (debian and debian[-1]):
        return Path(found).resolve()
    raise SetupError(f"{name} is not installed; get it with: {source}")


def free_ports(count: int) -> list[int]:
    """Each is left in TIME_WAIT, so for a minute the system gives it only to a server that asks for it by number."""
    ports = []
    for _ in range(count):
        with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
            listener.accept()[0].close()
            ports.append(listener.getsockname()[1])
    return ports


class LocalEngine(ABC):
    """Use it in a `with` block. Its data is deleted at the end. It trusts every connection, so it binds to loopback."""

    def __init__(self, zones: Sequence[Zone]) -> None:
        self.zones = tuple(zones)
        self.folder = Path()
        self._commands: dict[str, list[str]] = {}
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    @abstractmethod
    def url(self, name: str = "firebrick", zone: Zone | None = None) -> str:
        """What a server in `zone` is given as `--storage`. Each name is a separate store."""

    @abstractmethod
    def leaders(self) -> list[str]:
        """The names of the processes that lead now, one for each shard."""

    @abstractmethod
    def wait_until_whole(self) -> None:
        """Wait for every replica to follow a leader."""

    @abstractmethod
    def _start(self) -> None: ...

    @property
    def process_ids(self) -> list[int]:
        return [process.pid for process in self._running.values()]

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="firebrick-cluster-"))
        self._make_folder(".")
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for name in reversed(list(self._running)):
            self.kill(name)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _make_folder(self, name: str) -> None:
        (self.folder / name).mkdir(exist_ok=True)
        if os.geteuid() == 0:
            os.chown(self.folder / name, _NOBODY, _NOBODY)

    def _command(self, zone: Zone, *arguments: object) -> list[str]:
        """PostgreSQL refuses to run as root, and nothing else here needs to."""
        demote = ["setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"] if os.geteuid() == 0 else []
        return [*zone.enter, *demote, *map(str, arguments)]

    def _launch(self, name: str, zone: Zone, *arguments: object) -> None:
        self._commands[name] = self._command(zone, *arguments)
        self.restart(name)

    def restart(self, name: str) -> None:
        with (self.folder / f"{name}.log").open("ab") as log:
            self._running[name] = subprocess.Popen(
                self._commands[name],
                cwd=self.folder,
                env={"PATH": os.environ["PATH"], "HOME": str(self.folder), "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # so that Ctrl-C reaches only us
            )

    def kill(self, name: str) -> None:
        process = self._running.pop(name)
        process.kill()
        process.wait()

    def wait_for(self, what: str, check: Callable[[], _T | None]) -> _T:
        deadline = time.monotonic() + START_SECONDS
        while not (result := check()):
            for name, process in self._running.items():
                if process.poll() is not None:
                    last_words = (self.folder / f"{name}.log").read_text(errors="replace").strip().splitlines()[-1:]
                    raise SetupError(f"{name} stopped: {''.join(last_words)}")
            if time.monotonic() > deadline:
                raise SetupError(f"gave up waiting for {what}")
            time.sleep(0.2)
        return result
