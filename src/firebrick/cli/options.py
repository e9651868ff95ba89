"""The flags of the commands that run a server, made from the table of settings."""

import functools
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import click

from firebrick import firebase_json
from firebrick.cli import project
from firebrick.model.errors import SetupError
from firebrick.settings import IMPORT_FOLDER, OPTIONS, DatabaseSettings, Option, Settings, load

Command = Callable[..., Any]


def server_options(
    *, production: bool = False, only: Collection[str] | None = None, **defaults: Any
) -> Callable[[Command], Command]:
    """Give a command a flag for each setting, or for `only` these fields. It gets one argument, `settings`.

    `defaults` replace the usual defaults and what files and variables say, and give way only to flags.
    """
    options = [option for option in OPTIONS if option.help and (only is None or option.field in only)]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_settings(config: Path | None, **arguments: Any) -> Any:
            values = {option.field: arguments.pop(option.field) for option in options}
            flags = {field: value for field, value in values.items() if value not in (None, ())}
            if "projects" in flags:
                flags["projects"] = tuple(map(project.project_id, flags["projects"]))
            settings, absent_indexes = _load(flags, production, config, defaults)
            for complaint in absent_indexes:
                if production and only is None:  # `serve` would refuse every query that needs an index
                    raise SetupError(complaint)
                if not production:
                    click.echo(f"Note: {complaint}; going on without it", err=True)
            return command(settings=settings, **arguments)

        for option in reversed(options):
            _flag(option, defaults.get(option.field, option.default))(with_settings)
        return click.option(
            "--config",
            type=click.Path(path_type=Path),
            metavar="FILE",
            envvar="FIREBRICK_CONFIG",
            help="Read settings from this file. [default: the project's firebrick.toml, here or above]",
        )(with_settings)

    return decorate


def folders_settings() -> Settings:
    """What `firebrick dev` would have here, given no flags."""
    config = os.environ.get("FIREBRICK_CONFIG")
    return _load({}, False, Path(config) if config else None, {})[0]


def folders_files(project_id: str, database_id: str | None, needs_indexes: bool) -> list[DatabaseSettings]:
    """The rules and indexes that this folder's settings give one database, or else each that they name."""
    config = os.environ.get("FIREBRICK_CONFIG")
    settings, absent_indexes = _load({"projects": (project_id,)}, True, Path(config) if config else None, {})
    if absent_indexes and needs_indexes:
        raise SetupError(absent_indexes[0])
    return [settings.database(each) for each in dict.fromkeys([database_id] if database_id else settings.database_ids)]


def _load(
    flags: dict[str, Any], production: bool, config: Path | None, defaults: dict[str, Any]
) -> tuple[Settings, tuple[str, ...]]:
    """The settings, and the complaints about index files that firebase.json names in vain."""
    path = project.firebase_file()
    firebase = firebase_json.read(path, *flags.get("projects", ())[:1]) if path else None
    fallback = _from_firebase_project(firebase, production) if firebase else {}
    if config is None and (found := project.config_file()) and found.parent != Path.cwd():
        config, fallback["data"] = found, found.parent / Settings.data  # the same data from every folder
    settings = load(flags, production=production, config=config, fallback=fallback, defaults=defaults)
    return settings, firebase.absent_indexes if firebase else ()


def _flag(option: Option, default: Any) -> Callable[[Command], Command]:
    details: dict[str, Any] = {"metavar": option.metavar or f"[{'|'.join(option.choices)}]"}
    help = option.help
    if option.type is bool:
        details = {"is_flag": True, "default": None}
    elif option.repeats:
        details["multiple"] = True
        help += " Can be repeated."
    elif option.metavar.startswith("["):
        details |= {"is_flag": False, "flag_value": str(IMPORT_FOLDER)}
    elif default is not None:
        help += f" [default: {default}]"
    return click.option(f"--{option.name}", option.field, help=help, **details)


def _from_firebase_project(firebase: firebase_json.FirebaseProject, production: bool) -> dict[str, Any]:
    values: dict[str, Any] = {
        "projects": firebase.project and (firebase.project,),
        "functions": firebase.functions,
        "databases": tuple(
            DatabaseSettings(files.database, files.rules, files.indexes, files.edition)  # type: ignore[arg-type]
            for files in firebase.databases
        ),
    }
    if not production:  # these come from its section on emulators
        values |= {"host": firebase.host, "port": firebase.port, "edition": firebase.edition}
    return {field: value for field, value in values.items() if value is not None}


def describe_storage(settings: Settings) -> str:
    from firebrick.storage.engines import redact

    return "in memory only" if settings.ephemeral else redact(settings.storage or str(settings.data.absolute()))
