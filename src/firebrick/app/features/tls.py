"""Takes up a renewed certificate without a restart, and publishes when the one in use expires."""

from pathlib import Path

from firebrick.app import Node
from firebrick.app.watching import Watch
from firebrick.model.errors import SetupError


def install(node: Node) -> None:
    chain, key = node.settings.tls_cert, node.settings.tls_key
    if not (chain and key):
        return
    watch, expiry = Watch(chain, key), _expiry(chain)

    async def reload() -> None:
        nonlocal expiry
        await node.port.reload()
        expiry = _expiry(chain)

    node.spawn(watch.reload_forever(reload))
    node.calls.metrics.gauge("certificate_expiry_timestamp_seconds", "When the certificate expires.", lambda: expiry)


def _expiry(chain: Path) -> float:
    from cryptography import x509

    try:
        return x509.load_pem_x509_certificate(chain.read_bytes()).not_valid_after_utc.timestamp()
    except (OSError, ValueError) as error:
        raise SetupError(f"cannot use the certificate {chain}: {error}") from None
