"""Opening a store from what the user typed: a folder, or the URL of an engine."""

import importlib.util
import re
from pathlib import Path
from urllib.parse import unquote

from firebrick.model.errors import SetupError
from firebrick.storage.contract import StorageError, Store

# By URL scheme: our package, which is also the name of its extra.
_ENGINES = {"postgresql": "postgres", "postgres": "postgres", "mongodb": "mongodb", "mongodb+srv": "mongodb"}
_DRIVERS = {"postgres": "asyncpg", "mongodb": "pymongo"}
# The first is greedy, so that it also hides a password with an unescaped "@", "/" or "?".
_PASSWORDS = (
    re.compile(r"(://[^:/]*:)(.*)(?=@)", re.S),
    re.compile(r"((?:password|token)[=:]|patroni=(?=[^&]*%40))([^&]*)", re.I),
)


def is_url(location: str) -> bool:
    return "://" in location


def redact(location: str) -> str:
    """A location that is fit to print."""
    for pattern in _PASSWORDS:
        location = pattern.sub(r"\1***", location)
    return location


def explain(error: BaseException, url: str) -> str:
    """A driver's error as one line, less any password of the URL that it quotes."""
    text = str(error).strip().partition("\n")[0] or type(error).__name__
    for pattern in _PASSWORDS:
        if (match := pattern.search(url)) and match[2]:
            text = text.replace(match[2], "***").replace(unquote(match[2]), "***")
    return text


def require_extra(extra: str) -> None:
    for module in (_DRIVERS[extra], "websockets"):  # servers on a shared engine talk over the second
        if not importlib.util.find_spec(module):
            raise SetupError(f"this storage needs {module}: pip install 'firebrick[{extra}]'")


async def open_store(location: str | Path | None) -> Store:
    """Open a URL or a data folder, or with None a store in memory. Raises SetupError."""
    if not isinstance(location, str) or not is_url(location):
        from firebrick.storage.rocks import RocksStore

        return RocksStore(None if location is None else Path(location))

    scheme, _, rest = location.partition("://")
    if scheme not in _ENGINES:
        raise SetupError(f"cannot use {redact(location)}: storage is a folder, postgresql://... or mongodb://...")
    credentials = rest.rpartition("@")[0]
    if ":" in credentials and re.search(r"[@/?#\[\]]", credentials):
        # A driver would take a piece of the password for a host or a port, and quote it in its error.
        raise SetupError(f"cannot use {redact(location)}: percent-encode @ / ? # [ ] in the user name and password")
    extra = _ENGINES[scheme]
    require_extra(extra)
    try:
        store: Store = await importlib.import_module(f"firebrick.storage.{extra}").connect(location)
    except StorageError as error:
        raise SetupError(f"cannot use {redact(location)}: {error}") from None
    return store
