"""Zones as network namespaces, joined by a router of our own that can delay packets or drop them.

It runs inside `isolated(...)`, a namespace with no way out, where the clients are. They reach every zone at once.
"""

import asyncio
import contextlib
import dataclasses
import fcntl
import os
import shutil
import struct
import subprocess
import sys
import threading
from pathlib import Path

_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
_SUBNET = "10.77.0"
# As docs/cluster.md advises: MongoDB's processes wait on a host that has vanished for as long as TCP does.
_IMPATIENT_TCP = ("retries2=4", "syn_retries=2", "keepalive_time=5", "keepalive_intvl=2", "keepalive_probes=3")
_CLIENTS = 1  # the last byte of their address


def unavailable():
    """Why namespaces cannot be made here, if they cannot."""
    if sys.platform != "linux" or os.geteuid() != 0 or not Path("/dev/net/tun").exists():
        return "network namespaces need root on Linux"
    if missing := [program for program in ("ip", "unshare", "nsenter", "sysctl") if not shutil.which(program)]:
        return f"{missing[0]} is not installed"
    return None


def isolated(module, *arguments):
    """The command that runs a module in a new network namespace."""
    return ["unshare", "--net", sys.executable, "-m", module, *map(str, arguments)]


class Network(contextlib.ExitStack):
    def __init__(self, zones, delay_seconds=0.0):
        """`self.zones` are the given ones, each with its address. The delay is one way, between any two."""
        super().__init__()
        links = subprocess.run(["ip", "-o", "link", "show", "up"], capture_output=True, check=True).stdout
        assert not links, "this must run in a namespace of its own"
        self._delay_seconds = delay_seconds
        self._cut = set()
        self._devices = {}
        self._loop = asyncio.new_event_loop()
        self._attach(_CLIENTS, None)
        self.zones = [self._add(zone, number) for number, zone in enumerate(zones, _CLIENTS + 1)]
        router = threading.Thread(target=self._loop.run_forever)
        router.start()
        self.callback(router.join)
        self.callback(self._loop.call_soon_threadsafe, self._loop.stop)

    def cut_off(self, *zones):
        """Silently drop what passes between these zones and the others. With no zones, heal the network."""
        self._cut = {int(zone.host.rpartition(".")[2]) for zone in zones}

    def _add(self, zone, number):
        # The namespace lasts as long as this `cat`, which lasts as long as we do.
        holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.enter_context(holder)
        holder.stdin.write(b"\n")
        holder.stdout.readline()
        enter = self._attach(number, holder.pid)
        subprocess.run([*enter, "sysctl", "-qw", *(f"net.ipv4.tcp_{value}" for value in _IMPATIENT_TCP)], check=True)
        return dataclasses.replace(zone, host=f"{_SUBNET}.{number}", enter=enter)

    def _attach(self, number, pid):
        name = f"zone{number}"
        device = self._devices[number] = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        self.callback(os.close, device)
        fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _TUN_WITHOUT_HEADER))
        enter = ("nsenter", f"--net=/proc/{pid}/ns/net") if pid else ()
        if pid:
            subprocess.run(["ip", "link", "set", name, "netns", str(pid)], check=True)
        script = f"link set lo up\naddress add {_SUBNET}.{number}/24 dev {name}\nlink set {name} mtu 65000 up\n"
        subprocess.run([*enter, "ip", "-batch", "-"], input=script.encode(), check=True)
        self._loop.add_reader(device, self._route, number)
        return enter

    def _route(self, source):
        packet = os.read(self._devices[source], 65536)
        destination = packet[19]
        if packet[0] >> 4 != 4 or destination not in self._devices:
            return
        if _CLIENTS in (source, destination):
            os.write(self._devices[destination], packet)
        elif (source in self._cut) == (destination in self._cut):
            self._loop.call_later(self._delay_seconds, os.write, self._devices[destination], packet)
