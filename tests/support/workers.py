"""`firebrick serve --workers` on a new PostgreSQL store."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.engines import storage_url
from tests.support.production import PROJECT, RULES, Key
from tests.support.servers import Server


@contextlib.contextmanager
def machine(folder, *flags, workers=3, rules=RULES, url=None):
    """A Server with a `key`, whose `grpc` and `rest` use that unless they are given a token."""
    url = url or storage_url("postgres")
    (folder / "firestore.rules").write_text(rules)
    with ThreadPoolExecutor(1) as thread:  # a browser holds this one's event loop
        key = thread.submit(Key, folder / "unused", PROJECT, storage=url).result()
    flags = ["--workers", workers, "--storage", url, "--project", PROJECT, "--rules", "firestore.rules", *flags]
    with Machine(*flags, command="serve", cwd=folder) as server:
        server.key, server.storage = key, url
        yield server
        assert "Traceback" not in server.output, server.output


class Machine(Server):
    def grpc(self, *token, **options):
        if self.scheme == "https":
            options["root_certificate"] = (self.cwd / "cert.pem").read_bytes()
        return super().grpc(*token or [self.key.token], **options)

    def rest(self, *token, **options):
        return super().rest(*token or [self.key.token], **options)

    @property
    def workers(self):
        return psutil.Process(self.process.pid).children()

    def worker_of(self, client_port):
        """The process that has accepted this connection, if one has."""
        for worker in self.workers:
            if any(each.raddr and each.raddr.port == client_port for each in worker.net_connections()):
                return worker
        return None

    def metric(self, name, **labels):
        with self.rest() as rest:
            families = text_string_to_metric_families(rest.get("/metrics").raise_for_status().text)
        samples = [each for family in families for each in family.samples]
        (value,) = [each.value for each in samples if (each.name, each.labels) == (name, labels)] or [0]
        return value
