"""Which web pages and host names may reach the server, and the CORS headers that tell a browser so.

`dev` trusts `Bearer owner`, which any web page can send. So it refuses the three ways in which a stranger's page could
reach a developer's port: directly (a foreign Origin, or Referer), through a name of the stranger's that resolves to
this machine (a foreign Host), and through a tunnel or proxy. `serve` trusts no one and uses no cookies, so, like hosted
Firestore, it admits all unless `--allow-origin` narrows that.
"""

import ipaddress
from fnmatch import fnmatchcase
from typing import Final
from urllib.parse import urlsplit

from firebrick.model.errors import PermissionDenied, excerpt
from firebrick.server.http.exchange import Fields, Headers
from firebrick.settings import Settings

PROXY_HEADERS: Final = [
    b"forwarded",
    b"via",
    b"x-forwarded-for",
    b"x-forwarded-host",
    b"x-forwarded-proto",
    b"x-real-ip",
]
_REMEMBERED = 1024  # admitted hosts and origins; a client can invent any number


class OriginCheck:
    def __init__(self, settings: Settings) -> None:
        self._production = settings.production
        self._origins = [pattern.lower().rstrip("/") for pattern in settings.allow_origin]
        self._names = [_host_name(pattern) for pattern in settings.allow_host]
        self._bound_name = _host_name(settings.host)
        self._admitted: set[tuple[bytes | None, bytes | None]] = set()

    def check(self, headers: Headers) -> None:
        host, origin = pair = headers.get(b"host"), headers.get(b"origin")
        if not self._production and any(name in headers for name in PROXY_HEADERS):
            self._check_proxied(_text(headers.get(b"x-forwarded-host", host)))
        if origin is None and b"sec-fetch-site" in headers and not self._production:
            self._check_embedded(headers)
        if pair not in self._admitted:
            self._check_host(_text(host))
            if origin is not None:
                self._check_origin(_text(origin), _text(host))
            if len(self._admitted) < _REMEMBERED:
                self._admitted.add(pair)

    def _is_listed(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self._names)

    def _check_proxied(self, host: str) -> None:
        name = _host_name(host.partition(",")[0])
        if not self._is_listed(name):
            raise PermissionDenied(
                "This request came through a proxy, and anyone who reaches `firebrick dev` has full access. "
                f"To accept that, start it with --allow-host {excerpt(name)}."
            )

    def _check_embedded(self, headers: Headers) -> None:
        """An image, a script or a frame is fetched without an Origin, and its page learns whether it was found."""
        if headers[b"sec-fetch-site"] == b"cross-site" and headers.get(b"sec-fetch-dest") != b"document":
            page = "/".join(_text(headers.get(b"referer")).split("/")[:3])
            self._check_origin(page or "null", _text(headers.get(b"host")))

    def _check_host(self, host: str) -> None:
        name = _host_name(host)
        if not (self._production or _is_local(name) or _address(name) or name == self._bound_name) and (
            not self._is_listed(name)
        ):
            raise PermissionDenied(
                f"This server does not answer to the name {excerpt(name)}. Start it with --allow-host {excerpt(name)}."
            )

    def _check_origin(self, origin: str, host: str) -> None:
        authority = origin.partition("://")[2]
        if authority and authority == host:  # one of our own pages
            return
        if not self._origins if self._production else _is_local(_host_name(authority)):
            return
        if not any(fnmatchcase(origin, pattern) or origin == pattern for pattern in self._origins):
            raise PermissionDenied(
                f"Pages from {excerpt(origin)} may not use this server. Start it with --allow-origin {excerpt(origin)}."
            )


def _text(header: bytes | None) -> str:
    return (header or b"").decode("latin-1").lower()


def _host_name(authority: str) -> str:
    """The name or address in HOST:PORT, or the text as it is if it is something else."""
    try:
        parts = urlsplit("//" + authority)
    except ValueError:
        return authority
    return parts.hostname if parts.hostname and parts.netloc == authority and "@" not in authority else authority


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_local(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name == "localhost" or name.endswith(".localhost")


def cors_fields(origin: bytes) -> Fields:
    """They let pages of an admitted origin read a response. The web SDK sends credentials, so `*` fails."""
    return [
        (b"access-control-allow-origin", origin),
        (b"access-control-allow-credentials", b"true"),
        (b"access-control-expose-headers", b"x-http-session-id, x-client-wire-protocol"),
        (b"vary", b"origin"),
    ]


def preflight_fields(request: Headers) -> Fields:
    return [
        (b"access-control-allow-methods", b"GET, POST, PUT, PATCH, DELETE"),
        (b"access-control-allow-headers", request.get(b"access-control-request-headers", b"")),
        (b"access-control-allow-private-network", b"true"),
        (b"access-control-max-age", b"3600"),
    ]
