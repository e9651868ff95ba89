"""For the commands that talk to a running server: their flags, and an HTTP client that carries the credentials."""

import contextlib
import functools
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

import click

from firebrick import firebase_json
from firebrick.cli.options import folders_settings
from firebrick.cli.project import firebase_file, project_id
from firebrick.model import paths
from firebrick.model.errors import Code, FirestoreError, SetupError, Unauthenticated, Unavailable
from firebrick.settings import Settings

if TYPE_CHECKING:
    import ssl

    import httpx

    from firebrick.server.auth.keyfile import KeyFile

Command = Callable[..., Any]

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


class Target:
    """A database on a running server."""

    def __init__(self, server: str | None, project: str | None, database: str, key: Path | None) -> None:
        self._key = _read_key(key) if key else None
        self.key_id = self._key.private_key_id if self._key else None
        self.url, self._certificate = _find(server, self._key)
        self.chosen_project = project or (self._key and self._key.project_id) or None
        """The project of `--project` or `--key`, if either was given."""
        self.database = database

    @property
    def chosen_database(self) -> str | None:
        """The database of `--database`, if that was given. Some commands otherwise cover them all."""
        source = click.get_current_context().get_parameter_source("database")
        return None if source is click.core.ParameterSource.DEFAULT else self.database

    @functools.cached_property
    def project(self) -> str:
        """The chosen project; or else that of the environment, .firebaserc, the server or firebrick.toml."""
        named = self.chosen_project or os.environ.get("GOOGLE_CLOUD_PROJECT") or os.environ.get("GCLOUD_PROJECT")
        if not named and (path := firebase_file()):
            named = firebase_json.read(path).project
        if named:
            return named
        projects = sorted({name.split("/")[1] for name in self.call("GET", "/firebrick/v1/databases")["databases"]})
        if len(projects) != 1 and len(configured := folders_settings().projects) == 1:
            return configured[0]
        if len(projects) != 1:
            raise SetupError(f"name a project with --project; the server has {', '.join(projects[:10]) or 'none yet'}")
        return str(projects[0])

    @property
    def name(self) -> str:
        """projects/PROJECT/databases/DATABASE"""
        return paths.database_name(self.project, self.database)

    def documents(self, path: str = "") -> str:
        """The REST path of a document, a collection or the root."""
        return quote(f"/v1/{self.name}/documents/{path}".rstrip("/"), safe="/()")

    def authorization(self) -> str:
        return f"Bearer {self._key.token() if self._key else 'owner'}"

    @functools.cached_property
    def http(self) -> "httpx.Client":
        """Takes paths. A failed request raises FirestoreError."""
        import httpx

        def sign(request: httpx.Request) -> httpx.Request:
            request.headers["authorization"] = self.authorization()
            return request

        is_public = self.url.startswith("https:") and not self._certificate
        return httpx.Client(
            base_url=self.url,
            auth=sign,
            timeout=httpx.Timeout(None, connect=10),
            trust_env=is_public,  # a proxy is no way to this machine's server
            verify=_trusting(self._certificate) if self._certificate else is_public,  # loading authorities is slow
            event_hooks={"response": [raise_for_error]},
        )

    def call(self, verb: str, path: str, body: Any = None, **parameters: Any) -> Any:
        """Send JSON and return JSON."""
        return self.http.request(verb, path, json=body, params=parameters or None).json()

    def stream(self, path: str, body: Any) -> Iterator[Any]:
        """Post JSON to a streaming method, and yield its responses as they arrive."""
        with self.http.stream("POST", path, json=body) as response:
            for element in _objects_of_array(response.iter_text()):
                if "error" in element:
                    raise _error_in(element)
                yield element


def target_options(command: Command) -> Command:
    """Give a command `--server`, `--project`, `--database` and `--key`. It gets one argument, `target`."""

    @click.option(
        "--server",
        metavar="HOST:PORT",
        envvar="FIREBRICK_SERVER",
        help="The server, or its URL. [default: the key's, FIRESTORE_EMULATOR_HOST, or this folder's]",
    )
    @click.option("--project", metavar="ID", help="[default: the key's, .firebaserc's, or the server's only one]")
    @click.option("--database", metavar="ID", default=paths.DEFAULT_DATABASE, show_default=True)
    @click.option(
        "--key",
        metavar="FILE",
        type=click.Path(path_type=Path),
        envvar="FIREBRICK_KEY",
        help="A key from `firebrick keys create`, for a server run with `serve`.",
    )
    @functools.wraps(command)
    def with_target(server: str | None, project: str | None, database: str, key: Path | None, **arguments: Any) -> Any:
        target = Target(server, project and project_id(project), database, key)
        with _reaching(target.url, key is not None):
            return command(target=target, **arguments)

    return with_target


@contextlib.contextmanager
def _reaching(url: str, has_key: bool) -> Iterator[None]:
    import httpx

    try:
        yield
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.InvalidURL) as error:
        advice = "start `firebrick dev`, or give --server"
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            advice = "to trust a private authority, name its certificate in SSL_CERT_FILE"
        elif "[SSL" in str(error):
            advice = "if the server does not use TLS, give --server http://..."
        raise SetupError(f"cannot reach {url} ({error}); {advice}") from None
    except httpx.TransportError as error:
        advice = "; if the server uses TLS, give --server https://..." if url.startswith("http:") else ""
        raise SetupError(f"lost the connection to {url}: {error}{advice}") from None
    except Unauthenticated:
        if has_key:
            raise
        raise SetupError(f"{url} needs a key: make one with `firebrick keys create`, and give it with --key") from None


def _read_key(path: Path) -> "KeyFile":
    from firebrick.server.auth.keyfile import KeyFile

    return KeyFile.read(path)


def _find(server: str | None, key: "KeyFile | None") -> tuple[str, str | None]:
    """The server's URL and, if it is this folder's and uses TLS, its certificate.

    A key travels over TLS, unless a URL says otherwise or it stays on this machine.
    """
    issuer = urlsplit(key.token_uri if key else "")
    server = server or issuer.netloc or os.environ.get("FIRESTORE_EMULATOR_HOST")
    if server and "://" in server:
        return server.rstrip("/"), None
    try:
        settings = folders_settings()
    except SetupError:
        if not server:
            raise
        settings = Settings()
    own_host = "localhost" if settings.host in ("0.0.0.0", "::", "[::]") else settings.host.strip("[]")
    own_host, own_port = f"[{own_host}]" if ":" in own_host else own_host, settings.port or Settings.port
    server = server or f"{own_host}:{own_port}"
    if settings.tls_cert and server in (f"{host}:{own_port}" for host in (own_host, *_LOOPBACK)):
        return f"https://{server}", _first_certificate(settings.tls_cert)
    if server == issuer.netloc:
        return f"{issuer.scheme}://{server}", None
    is_local = server.rpartition(":")[0] in _LOOPBACK
    return f"{'https' if key and (issuer.scheme == 'https' or not is_local) else 'http'}://{server}", None


def _first_certificate(chain: Path) -> str | None:
    """None if it is not ours to read. The server is then checked as any other is."""
    try:
        found = re.search(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----", chain.read_bytes())
    except OSError:
        return None
    return found[0].decode() if found else None


def _trusting(certificate: str) -> "ssl.SSLContext":
    """Only the holder of this very certificate. It need not name this machine, or have a known authority."""
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        context.load_verify_locations(cadata=certificate)
    except ssl.SSLError as error:
        raise SetupError(f"cannot use the certificate of this folder's tls-cert: {error}") from None
    return context


def raise_for_error(response: "httpx.Response") -> None:
    if response.is_error:
        response.read()
        try:
            raise _error_in(response.json())
        except (ValueError, KeyError, TypeError):
            raise SetupError(f"{response.url} answered {response.status_code} {response.reason_phrase}") from None


def _error_in(answer: Any) -> FirestoreError:
    error = (answer[0] if answer and isinstance(answer, list) else answer)["error"]  # a stream's comes in an array
    return FirestoreError.of(Code[error["status"]], error["message"])


def _objects_of_array(pieces: Iterable[str]) -> Iterator[Any]:
    decode, text, enough = json.JSONDecoder().raw_decode, "", 0
    for piece in itertools.chain(pieces, [""]):
        text += piece
        if len(text) >= enough or not piece:
            end = 0
            with contextlib.suppress(ValueError):  # the next one is not all here
                while True:
                    element, end = decode(text, text.index("{", end))
                    yield element
            text = text[end:]
            enough = 2 * len(text)  # so that a large one is not parsed anew for each piece
    if text.strip() not in ("]", "[]"):
        raise Unavailable("The server stopped before it had sent everything.")
