"""What an operator watches, and commands run beside a server that uses TLS."""

import os
import subprocess
import sys
import time

import httpx
import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from firebrick import cli
from firebrick.cli.commands import _emulator_jar
from firebrick.settings import BackupSettings
from tests.support.production import PROJECT, RULES, write_certificate
from tests.support.servers import embedded, wait_until


def test_metrics_for_disks_certificates_and_reloads(tmp_path):
    _, cert, _, key = write_certificate(tmp_path)
    (rules := tmp_path / "rules").write_text(RULES)
    backup = BackupSettings(str(tmp_path / "not/yet"))
    with embedded(data=tmp_path / "data", tls_cert=cert, tls_key=key, rules=rules, backup=backup) as server:

        def metrics():
            with server.rest(verify=False) as rest:
                families = text_string_to_metric_families(rest.get("/metrics").text)
            return {
                (s.name.removeprefix("firebrick_"), *s.labels.values()): s.value for f in families for s in f.samples
            }

        found = metrics()
        assert found["disk_free_bytes", "data"] > 0 and found["disk_free_bytes", "backups"] > 0
        assert found["certificate_expiry_timestamp_seconds",] == pytest.approx(time.time() + 86_400, abs=600)
        for text, failed in (("a typo", 1), (RULES, 0)):
            rules.write_text(text)
            wait_until(lambda: metrics()["reload_failed", str(rules)] == failed)  # noqa: B023


@pytest.mark.parametrize(
    "module", [["firebrick", "gcloud", "emulators", "firestore", "start"], [_emulator_jar.__name__]]
)
@pytest.mark.slow
def test_what_stands_in_for_the_emulator_speaks_plain_http_beside_them(tmp_path, module):
    write_certificate(tmp_path)
    (tmp_path / "firebrick.toml").write_text('tls-cert = "cert.pem"\ntls-key = "key.pem"')
    port = "--host-port=localhost:0" if "gcloud" in module else "--port=0"
    variables = os.environ | {_emulator_jar.FLAGS_VARIABLE: '["--ephemeral"]'}
    command = [sys.executable, "-u", "-m", *module, port]
    with subprocess.Popen(command, cwd=tmp_path, env=variables, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stdout if "listening on" in line).split()[-1]
            assert url.startswith("http:") and httpx.get(url, trust_env=False).text == "Ok\n"
        finally:
            process.kill()


@pytest.mark.parametrize("name", [None, "db.example.com"])
def test_commands_beside_the_settings_use_the_servers_certificate(tmp_path, monkeypatch, serve, name):
    _, cert, _, key = write_certificate(tmp_path, name)
    monkeypatch.chdir(tmp_path)

    def beside(server, *arguments, **variables):
        lines = f'port = {server.port}\nproject = "{PROJECT}"\ntls-cert = "cert.pem"\ntls-key = "key.pem"'
        (tmp_path / "firebrick.toml").write_text(lines)
        return CliRunner(env=variables).invoke(cli.main, ["get", *arguments], catch_exceptions=False).output

    with embedded(tls_cert=cert, tls_key=key) as dev:
        assert beside(dev) == beside(dev, "--server", dev.address) == beside(dev, **dev.env) == "No collections.\n"
    server = serve(tls_cert=cert, tls_key=key)
    assert "needs a key" in beside(server)
    assert beside(server, "--key", server.key().path, "--server", server.address) == "No collections.\n"

    (other := tmp_path / "other").mkdir()
    _, cert, _, key = write_certificate(other, name)
    with embedded(tls_cert=cert, tls_key=key) as impostor:
        assert "CERTIFICATE_VERIFY_FAILED" in beside(impostor)
