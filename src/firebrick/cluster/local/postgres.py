"""PostgreSQL alone in one zone, or in several under Patroni, with quorum commits and an etcd member in each zone."""

import contextlib
import json
import os
import signal
import subprocess
from collections.abc import Sequence
from typing import Any

import httpx

from firebrick.cluster.local.engine import LocalEngine, Zone, find_program, free_ports
from firebrick.model.errors import SetupError

_PARAMETERS = {
    "unix_socket_directories": "",
    "shared_buffers": "256MB",
    "max_wal_size": "4GB",
    "max_connections": 200,
    "hot_standby_feedback": "on",  # or vacuuming cancels reads on standbys
}


class LocalPostgres(LocalEngine):
    def __init__(self, zones: Sequence[Zone]) -> None:
        super().__init__(zones)
        self._bin = find_program("initdb", "apt install postgresql").parent
        if len(zones) > 1:
            self._etcd = find_program("etcd", "micromamba install -c conda-forge etcd")
            self._patroni = find_program("patroni", "pip install 'patroni[etcd3]' 'psycopg[binary]'")
        ports = iter(free_ports(4 * len(zones)))
        self._full = [zone for zone in zones if not zone.witness]
        self.addresses = {zone: f"{zone.host}:{next(ports)}" for zone in self._full}
        self._api = {zone: f"{zone.host}:{next(ports)}" for zone in self._full}
        self._etcd_clients = {zone: f"{zone.host}:{next(ports)}" for zone in zones}
        self._etcd_peers = {zone: f"http://{zone.host}:{next(ports)}" for zone in zones}

    def url(self, name: str = "firebrick", zone: Zone | None = None) -> str:
        patroni = f"&patroni={','.join(self._api.values())}" if len(self.zones) > 1 else ""
        return f"postgresql://firebrick@{','.join(self.addresses.values())}/postgres?schema={name}{patroni}"

    def leaders(self) -> list[str]:
        return [member["name"] for member in self._members() if member["role"] == "leader"]

    def crash(self, name: str) -> None:
        """Stop PostgreSQL at once. If it runs under Patroni, that gives up the lead and restarts it as a standby."""
        with contextlib.suppress(OSError):
            postmaster = int((self.folder / name / "postmaster.pid").read_text().split()[0])
            os.kill(postmaster, signal.SIGQUIT)  # unlike SIGKILL, this leaves no shared memory behind

    def kill(self, name: str) -> None:
        if name == "postgres":
            self.crash(name)
            self._running.pop(name).wait()
        else:
            super().kill(name)
            self.crash(name)  # Patroni's PostgreSQL outlives it

    def _start(self) -> None:
        if len(self.zones) == 1:
            self._start_alone(self.zones[0])
            return
        for zone in self.zones:
            self._start_etcd(zone)
        first, *others = self._full
        self._start_patroni(first)
        self.wait_for("a PostgreSQL primary", self.leaders)
        for zone in others:
            self._start_patroni(zone)
        self.wait_until_whole()

    def wait_until_whole(self) -> None:
        def whole() -> bool:
            return [member["role"] for member in self._members()].count("quorum_standby") == len(self._full) - 1

        self.wait_for("the standbys to join the quorum", whole)

    def _start_alone(self, zone: Zone) -> None:
        initdb = self._command(zone, self._bin / "initdb", "-Dpostgres", "-Ufirebrick", "-Atrust", "-EUTF8", "-N")
        if (done := subprocess.run(initdb, cwd=self.folder, capture_output=True, text=True)).returncode:
            raise SetupError(f"initdb failed: {done.stderr.strip()}")
        port = self.addresses[zone].rpartition(":")[2]
        options = [f"--{name}={value}" for name, value in _PARAMETERS.items()]
        self._launch("postgres", zone, self._bin / "postgres", "-D", "postgres", "-h", zone.host, "-p", port, *options)
        ready = [self._bin / "pg_isready", "-q", "-h", zone.host, "-p", port, "-U", "firebrick", "-d", "postgres"]
        self.wait_for("PostgreSQL", lambda: subprocess.run(self._command(zone, *ready)).returncode == 0)

    def _start_etcd(self, zone: Zone) -> None:
        client, peer = f"http://{self._etcd_clients[zone]}", self._etcd_peers[zone]
        members = ",".join(f"{member.name}={url}" for member, url in self._etcd_peers.items())
        self._launch(
            f"etcd-{zone.name}",
            zone,
            self._etcd,
            f"--name={zone.name}",
            f"--initial-cluster={members}",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
        )

    def _start_patroni(self, zone: Zone) -> None:
        name = f"postgres-{zone.name}"
        user = {"username": "firebrick"}
        in_one_region = len({zone.region for zone in self.zones}) == 1
        shared = {
            "ttl": 20,  # the least that Patroni takes
            "loop_wait": 1,
            "retry_timeout": 5,
            "primary_start_timeout": 0,
            "synchronous_mode": "quorum",
            "synchronous_mode_strict": True,
            # One more than a region's other zones, so that every commit is also in the other region.
            "synchronous_node_count": 1 if in_one_region else len(self._full) // 2,
            "postgresql": {"use_pg_rewind": True, "parameters": _PARAMETERS},
        }
        configuration = {
            "scope": "firebrick",
            "name": name,
            "restapi": {"listen": self._api[zone], "connect_address": self._api[zone]},
            "etcd3": {"hosts": list(self._etcd_clients.values())},
            "bootstrap": {"dcs": shared, "initdb": ["no-sync", {"encoding": "UTF8"}]},
            "postgresql": {
                "listen": self.addresses[zone],
                "connect_address": self.addresses[zone],
                "data_dir": str(self.folder / name),
                "bin_dir": str(self._bin),
                "authentication": {"superuser": user, "replication": {"username": "replicator"}},
                "pg_hba": ["host all all samenet trust", "host replication all samenet trust"],
                "basebackup": {"checkpoint": "fast"},
            },
            "tags": {"failover_priority": 2 if zone.region == self.zones[0].region else 1},
        }
        path = self.folder / f"{name}.yml"
        path.write_text(json.dumps(configuration))  # JSON is YAML
        self._launch(name, zone, self._patroni, path)

    def _members(self) -> list[dict[str, Any]]:
        for address in self._api.values():
            with contextlib.suppress(httpx.HTTPError):
                answer = httpx.get(f"http://{address}/cluster", timeout=1, trust_env=False, verify=False)
                members = answer.raise_for_status().json()["members"]
                return [member for member in members if member["state"] in ("running", "streaming")]
        return []
