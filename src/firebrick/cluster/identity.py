"""How this server describes itself to the others."""

import contextlib
import importlib.metadata
import re
import secrets
import socket
from urllib.parse import urlsplit

from firebrick.cluster import addresses
from firebrick.cluster.members import Member
from firebrick.model.errors import SetupError
from firebrick.settings import Settings

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.S)


def describe_self(settings: Settings, port: int, member_id: str | None = None, worker: int | None = None) -> Member:
    if settings.primary_region and not settings.region:
        raise SetupError("--primary-region needs --region, to say where this server runs")
    address = _checked(settings.advertise) if settings.advertise else f"{_own_host(settings.host)}:{port}"
    return Member(
        id=secrets.token_hex(8) if member_id is None else member_id,
        address=address if worker is None else addresses.of_worker(address, worker),
        region=settings.region,
        preferred=settings.primary_region in (None, settings.region),
        release=importlib.metadata.version("firebrick"),
        production=settings.production,
    )


def certificate(settings: Settings) -> str | None:
    """Our own certificate, without its chain."""
    with contextlib.suppress(OSError):  # it is being replaced
        if settings.tls_cert and (found := _CERTIFICATE.search(settings.tls_cert.read_text("latin1"))):
            return found[0]
    return None


def _checked(address: str) -> str:
    with contextlib.suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address and re.fullmatch(r"[\w.:\[\]-]+", address):
            return address
    raise SetupError(f"--advertise takes HOST:PORT, not {address!r}")


def _own_host(host: str) -> str:
    if host == "localhost":
        return "127.0.0.1"
    if host not in ("0.0.0.0", "::", "[::]"):
        return f"[{host.strip('[]')}]" if ":" in host else host
    try:
        address = socket.gethostbyname(socket.gethostname())
    except OSError:
        return "127.0.0.1"
    # Some systems call themselves 127.0.1.1, and then only other machines know the real address.
    return socket.gethostname() if address.startswith("127.") else address
