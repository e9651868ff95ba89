"""Every setting of a server, in one table.

A field `tls_cert` is the flag `--tls-cert`, the variable `FIREBRICK_TLS_CERT` and the key `tls-cert` of
firebrick.toml. That is also their order of precedence, with the project's firebase.json last.
"""

import dataclasses
import difflib
import os
import tomllib
import types
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import msgspec

from firebrick.model import limits
from firebrick.model.errors import SetupError, reading_text
from firebrick.model.paths import DEFAULT_DATABASE

CONFIG_FILE = Path("firebrick.toml")
IMPORT_FOLDER = Path("<the import folder>")
"""What a bare `--export-on-exit` stands for."""

_OTHER_VARIABLES = ("FIREBRICK_CONFIG", "FIREBRICK_KEY", "FIREBRICK_SERVER")

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=10**9)]
Seconds: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=365 * 86400)]
Days: TypeAlias = Annotated[float, msgspec.Meta(gt=0, le=36_500)]
Edition: TypeAlias = Literal["standard", "enterprise"]
Tables: TypeAlias = tuple[dict[str, Any], ...]


class DatabaseSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A `[[database]]` table, or one database of firebase.json."""

    id: str
    rules: Path | None = None
    indexes: Path | None = None
    edition: Edition | None = None


class Issuer(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    """An `[[issuer]]` table: an OpenID Connect provider whose ID tokens sign users in."""

    url: str
    audience: str
    jwks_url: str | None = None  # found by discovery, if not given
    project: str | None = None  # None: its users may reach every project
    other_clients: tuple[str, ...] = ()  # client ids that a token may also name, in `aud` or `azp`
    uid_prefix: str | None = (
        None  # goes before `sub`; None: not chosen, which only one issuer of a project may leave it
    )
    provider: str | None = None  # its id in `sign-in`; by default google.com, apple.com or oidc.HOST


class BackupSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    """The `[backup]` table."""

    target: Annotated[str, msgspec.Meta(min_length=1)]  # a folder, or an s3:// URL
    schedule: str = "0 3 * * *"
    time_zone: str = "UTC"
    retention_days: Annotated[float, msgspec.Meta(gt=0, le=36_500)] = 14


def _option(default: Any, help: str, metavar: str = "", *, name: str = "") -> Any:
    return field(default=default, metadata={"help": help, "metavar": metavar, "name": name})


def _tables(name: str, default: tuple[()] | None = ()) -> Any:
    """An array of tables or, if its default is None, one table. Only firebrick.toml can give these."""
    return field(default=default, metadata={"help": "", "metavar": "", "name": name})


@dataclass(frozen=True, kw_only=True)
class Settings:
    production: bool = False  # `serve` rather than `dev`
    config: Path | None = None  # the firebrick.toml that was read
    chosen_projects: tuple[str, ...] = ()  # `projects`, unless only .firebaserc names them

    # Listening
    host: str = _option("localhost", "Address to listen on; 0.0.0.0 for every interface.", "HOST")
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = _option(8080, "Port to listen on; 0 picks one.", "PORT")
    workers: Annotated[int, msgspec.Meta(ge=1, le=128)] = _option(
        1, "In serve, processes that share the port, one for each core. More than one needs --storage.", "N"
    )
    allow_origin: tuple[str, ...] = _option(
        (), "Admit web pages from this origin; * is a wildcard. In serve, admit only those listed.", "ORIGIN"
    )
    allow_host: tuple[str, ...] = _option(
        (), "In dev, answer to this host name, directly or through a proxy; * is a wildcard.", "NAME"
    )
    tls_cert: Path | None = _option(None, "Certificate chain in PEM form, reloaded when it changes.", "FILE")
    tls_key: Path | None = _option(None, "The certificate's private key.", "FILE")
    trusted_proxy: tuple[str, ...] = _option((), "Believe X-Forwarded-For from this address or network.", "CIDR")
    public_url: str | None = _option(None, "The server's URL as backends know it, to be written into keys.", "URL")

    # Signing users in
    sign_in: tuple[str, ...] = _option(
        (), "In serve, let users sign in by password, email-link, anonymous, custom or a provider's id.", "METHOD"
    )
    closed_sign_up: bool = _option(False, "Let only backends make accounts.")
    app_name: str | None = _option(None, "The app's name in mail to its users. [default: the project's id]", "TEXT")
    app_origin: tuple[str, ...] = _option((), "Let links in mail lead on to this origin; * is a wildcard.", "ORIGIN")
    smtp_url: str | None = _option(None, "Send mail through smtp://USER:PASSWORD@HOST:PORT, or smtps://.", "URL")
    mail_from: str | None = _option(None, "The sender of that mail.", "ADDRESS")
    mail_link_minutes: Annotated[float, msgspec.Meta(gt=0, le=10_080)] = _option(
        10, "How long a link to sign in or to reset a password works.", "MINUTES"
    )
    password_length: Annotated[int, msgspec.Meta(ge=6, le=64)] | None = _option(
        None, "Fewest characters in a new password. [default: 8 in serve, else 6]", "N"
    )
    session_days: Days = _option(365, "Longest that a user stays signed in.", "DAYS")
    session_idle_days: Days = _option(30, "How long an unused session lasts.", "DAYS")
    sign_in_attempts: Count = _option(
        100, "In serve, wrong passwords an hour from one address; and as many sign-ups, and mails.", "N"
    )
    firebase_auth: bool = _option(False, "In serve, trust the Firebase Auth of each project. You must own those ids.")
    oidc_issuer: str | None = _option(None, "In serve, trust ID tokens from this OpenID Connect provider.", "URL")
    oidc_audience: str | None = _option(None, "The audience that its tokens must name: your client id.", "ID")
    oidc_jwks_url: str | None = _option(None, "Where its keys are. [default: found by discovery]", "URL")

    # Storage
    data: Path = _option(Path("firebrick-data"), "Folder that holds the data.", "DIR")
    ephemeral: bool = _option(False, "Keep data in memory only.")
    storage: str | None = _option(None, "Keep data in postgresql://... or mongodb://... instead of a folder.", "URL")
    allow_lost_writes: bool = _option(False, "Use a --storage engine that is set up so that it can lose writes.")
    disk_reserve_mib: Count | None = _option(
        None, "Free disk space that end users may not take. [default: 1024, or a quarter of a small disk]", "MIB"
    )
    advertise: str | None = _option(None, "Address at which other servers of the cluster reach this one.", "HOST:PORT")
    region: str | None = _option(None, "The region that this server runs in.", "NAME")
    primary_region: str | None = _option(None, "The region whose servers should sequence writes.", "NAME")

    # Databases
    projects: tuple[str, ...] = _option((), "A project to serve. In dev, any other works too.", "ID", name="project")
    rules: Path | None = _option(None, "Security rules, reloaded when they change.", "FILE")
    users_read_past: bool = _option(
        False, "Let end users read earlier versions, even of what is now hidden or deleted."
    )
    indexes: Path | None = _option(None, "A firestore.indexes.json to build and enforce.", "FILE")
    index_mode: Literal["auto", "enforce", "warn"] | None = _option(
        None, "For a query without an index: build one, refuse, or answer and warn. [default: enforce in serve or "
        "with --indexes, else auto]"
    )  # fmt: skip
    index_fields: Literal["all", "used"] | None = _option(
        None,
        "Index every field, or each once queries use it. [default: all for a Standard database in serve, else used]",
    )
    search_memory_mib: Count = _option(512, "Memory for vector indexes. The rest is read from disk.", "MIB")
    edition: Edition = _option("standard", "Edition of databases that name none.")
    concurrency_mode: Literal["pessimistic", "optimistic"] | None = _option(
        None, "How transactions are isolated. [default: the edition's]"
    )
    retention_seconds: Seconds = _option(
        limits.VERSION_RETENTION_SECONDS, "How far back a read time may be, without point-in-time recovery.", "SECONDS"
    )
    pipeline_seconds: Seconds = _option(limits.QUERY_SECONDS, "Longest that a pipeline may run.", "SECONDS")
    pipeline_memory_mib: Count = _option(limits.QUERY_MEMORY_BYTES // limits.MIB, "A pipeline's working memory.", "MIB")

    # Moving data
    import_from: Path | None = _option(None, "Seed an empty database from this export.", "DIR", name="import")
    export_on_exit: Path | None = _option(None, "Export when stopping; with no DIR, to the --import folder.", "[DIR]")
    files: Path | None = _option(None, "The folder that exports and backups named in requests must stay in.", "DIR")

    # Triggers
    functions: tuple[Path, ...] = _option(
        (), "Run the Firestore triggers and schedules in this folder of Firebase Functions.", "DIR"
    )
    no_functions: bool = _option(False, "Run no functions, not even those that firebase.json names.")
    functions_emulator: str | None = _option(None, "Deliver events to this Functions emulator.", "HOST:PORT")
    trigger_backlog_hours: Seconds = _option(
        168, "How long old changes are kept for triggers and derived fields.", "HOURS"
    )

    # Quotas
    max_request_bytes: Count = _option(limits.REQUEST_BYTES, "Largest request, if below Firestore's limit.", "BYTES")
    max_connections: Count = _option(50_000, "Open connections.", "N")
    max_calls: Count = _option(10_000, "Calls in progress; more are shed.", "N")
    max_memory_mib: Count | None = _option(
        None, "Memory that all callers' work may hold. [default: 2048, or more if other quotas are raised]", "MIB"
    )
    max_buffered_mib: Count = _option(512, "Size of all large requests in progress; more are shed.", "MIB")
    max_streams: Count = _option(100_000, "Open Listen and Write streams.", "N")
    max_streams_per_caller: Count = _option(1000, "In serve, the same for one user or signed-out address.", "N")
    max_listeners: Count = _option(200_000, "Listeners, over all streams.", "N")
    max_listeners_per_caller: Count = _option(10_000, "In serve, the same for one user or signed-out address.", "N")
    max_transactions: Count = _option(10_000, "Open transactions in a database.", "N")
    max_rate_per_caller: Count = _option(1000, "In serve, requests a second by one user or signed-out address.", "N")

    # Operations
    log_level: Literal["debug", "info", "warning", "error"] = _option("info", "Least severe messages to log.")
    log_format: Literal["text", "json"] | None = _option(None, "Form of the log. [default: json in serve, else text]")
    drain_seconds: Seconds = _option(10, "How long calls in progress may take to finish when stopping.", "SECONDS")

    databases: tuple[DatabaseSettings, ...] = _tables("database")
    issuers: tuple[Issuer, ...] = _tables("issuer")
    backup: BackupSettings | None = _tables("backup", None)
    # The features that own these tables check them.
    copy: Tables = _tables("copy")
    count: Tables = _tables("count")
    sum: Tables = _tables("sum")
    mirror: Tables = _tables("mirror")
    cascade: Tables = _tables("cascade")
    trigger: Tables = _tables("trigger")

    def __post_init__(self) -> None:
        if self.ephemeral:  # a throw-away server beside a real one's file
            object.__setattr__(self, "backup", None)
        if bool(self.tls_cert) != bool(self.tls_key):
            raise SetupError("--tls-cert and --tls-key go together")
        if self.ephemeral and self.storage:
            raise SetupError("--ephemeral and --storage exclude each other")
        for name in (*self.projects, *(table.id for table in self.databases)):
            if not 0 < len(name) <= 256 or "/" in name or not name.isprintable():
                raise SetupError(f"{name!r} cannot be the id of a project or a database")
        if self.storage and "://" not in self.storage:
            raise SetupError("--storage takes postgresql://... or mongodb://...; name a folder with --data")
        if self.public_url and not self.public_url.startswith(("https://", "http://")):
            raise SetupError("--public-url must start with https:// or http://")
        if self.export_on_exit == IMPORT_FOLDER:
            if not self.import_from:
                raise SetupError("--export-on-exit needs a folder, unless --import names one")
            object.__setattr__(self, "export_on_exit", self.import_from)

    @property
    def folder(self) -> Path | None:
        """The data folder, if that is where the data is."""
        return None if self.ephemeral or self.storage else self.data

    @property
    def backup_target(self) -> Path | str | None:
        """A folder, or a URL. `dev` may share its file with `serve`, and their backups must not be mixed up."""
        if not self.backup:
            return None
        target = self.backup.target if self.production else f"{self.backup.target.removesuffix('/')}/dev"
        folder = self.config.parent if self.config else Path()
        return target if "://" in target else (folder / Path(target).expanduser()).absolute()

    @property
    def function_folders(self) -> tuple[Path, ...]:
        """A Functions emulator would run the same functions again."""
        return () if self.no_functions or self.functions_emulator else self.functions

    @property
    def memory_mib(self) -> int:
        """By default, enough for what the other quotas allow."""
        needs = (
            16 * self.pipeline_memory_mib,
            4 * self.max_buffered_mib,
            self.max_streams // 50,
            self.max_listeners // 100,
        )
        return self.max_memory_mib or max(2048, *needs)

    @property
    def is_loopback(self) -> bool:
        return self.host in ("localhost", "127.0.0.1", "::1")

    @property
    def logs_json(self) -> bool:
        return self.log_format == "json" if self.log_format else self.production

    @property
    def database_ids(self) -> list[str]:
        """The databases that these settings name."""
        return [DEFAULT_DATABASE, *(table.id for table in self.databases)]

    def database(self, database_id: str) -> DatabaseSettings:
        """What applies to a database, in any project: its own table, with the gaps filled from the general settings."""
        own = next((table for table in self.databases if table.id == database_id), DatabaseSettings(database_id))
        return DatabaseSettings(
            database_id, own.rules or self.rules, own.indexes or self.indexes, own.edition or self.edition
        )


class Option(NamedTuple):
    """A row of the table."""

    field: str
    name: str  # as a flag without its dashes, and as a key of the file
    type: Any
    default: Any
    help: str  # empty for an array of tables
    metavar: str

    @property
    def variable(self) -> str:
        return "FIREBRICK_" + self.name.upper().replace("-", "_")

    @property
    def repeats(self) -> bool:
        return isinstance(self.default, tuple)

    @property
    def choices(self) -> tuple[str, ...]:
        is_union = typing.get_origin(self.type) in (typing.Union, types.UnionType)
        kind = typing.get_args(self.type)[0] if is_union else self.type
        return typing.get_args(kind) if typing.get_origin(kind) is Literal else ()


OPTIONS = tuple(
    Option(f.name, f.metadata["name"] or f.name.replace("_", "-"), f.type, f.default, f.metadata["help"],
           f.metadata["metavar"])
    for f in dataclasses.fields(Settings)
    if f.metadata
)  # fmt: skip


def load(
    flags: Mapping[str, Any],
    *,
    production: bool = False,
    config: Path | None = None,
    environment: Mapping[str, str] = os.environ,
    fallback: Mapping[str, Any] | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Settings:
    """Gather settings from all sources. The mappings are by field name.

    `fallback` ranks below the file. `defaults` are a command's own, and rank just below its flags.
    """
    if config is None and CONFIG_FILE.is_file():
        config = CONFIG_FILE
    given = {o.field: _convert(o, flags[o.field], f"--{o.name}") for o in OPTIONS if o.field in flags}
    if given.get("ephemeral") and "data" in given:
        raise SetupError("--ephemeral and --data exclude each other")
    values: dict[str, Any] = {}
    for source in (fallback, config and _read_file(config), _read_environment(environment), defaults, given):
        _overrule(values, source or {})
        if source and source is not fallback and "projects" in source:
            values["chosen_projects"] = source["projects"]
    return Settings(production=production, config=config, **values)


def _overrule(values: dict[str, Any], source: Mapping[str, Any]) -> None:
    """Lay a source over the weaker ones, dropping what it contradicts."""
    if "data" in source or source.get("ephemeral") or source.get("storage"):
        values.pop("ephemeral", None)
        values.pop("storage", None)
    general = {name: None for name in ("rules", "indexes", "edition") if name in source}
    tables = {table.id: table for table in values.get("databases", ())}
    if DEFAULT_DATABASE in tables:  # a named database keeps its own, which may be stricter
        tables[DEFAULT_DATABASE] = msgspec.structs.replace(tables[DEFAULT_DATABASE], **general)
    for table in source.get("databases", ()):
        stated = {name: value for name, value in msgspec.structs.asdict(table).items() if value is not None}
        tables[table.id] = msgspec.structs.replace(tables.get(table.id, table), **stated)
    values.update(source, databases=tuple(tables.values()))


def _read_environment(environment: Mapping[str, str]) -> dict[str, Any]:
    options = {option.variable: option for option in OPTIONS if option.help}
    values = {}
    for variable, text in environment.items():
        if variable.startswith("FIREBRICK_") and variable not in _OTHER_VARIABLES and text:
            if variable not in options:
                raise SetupError(f"unknown setting {variable}{_suggestion(variable, options)}")
            option = options[variable]
            parts = [part.strip() for part in text.split(",") if part.strip()]
            values[option.field] = _convert(option, parts if option.repeats else text, variable)
    return values


def _read_file(path: Path) -> dict[str, Any]:
    try:
        with reading_text(path):
            content = tomllib.loads(path.read_bytes().decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SetupError(f"{path}: {error}") from None
    options = {option.name: option for option in OPTIONS}
    values = {}
    for key, value in content.items():
        if key not in options:
            raise SetupError(f"{path}: unknown setting {key!r}{_suggestion(key, options)}")
        option = options[key]
        if not option.help and not isinstance(value, list if option.repeats else dict):
            advice = f"[[{key}]] above each table" if option.repeats else f"[{key}] above its one table"
            raise SetupError(f"{path}: {key}: write {advice}")
        one_of_many = option.repeats and isinstance(value, str)
        values[option.field] = _convert(option, [value] if one_of_many else value, f"{path}: {key}", path.parent)
    ids = [table.id for table in values.get("databases", ())]
    if repeated := next((name for name in ids if ids.count(name) > 1), None):
        raise SetupError(f"{path}: the database {repeated!r} is listed twice")
    return values


def _convert(option: Option, value: Any, source: str, folder: Path = Path()) -> Any:
    def path(kind: type, text: Any) -> Path:
        if not isinstance(text, str | Path) or not text:
            raise ValueError("Expected a path")
        return folder / Path(text).expanduser()

    if option.field == "export_on_exit" and value in (True, False, "true", "false"):
        return IMPORT_FOLDER if value in (True, "true") else None
    try:
        return msgspec.convert(value, option.type, strict=False, dec_hook=path)
    except msgspec.ValidationError as error:
        problem = f"choose from {', '.join(option.choices)}" if option.choices else str(error).replace("`$", "`")
        raise SetupError(f"{source}: {problem[0].lower()}{problem[1:]}") from None


def _suggestion(name: str, known: Iterable[str]) -> str:
    return "".join(f"; did you mean {match}?" for match in difflib.get_close_matches(name, list(known), n=1))
