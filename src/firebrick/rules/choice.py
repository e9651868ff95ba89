"""Which rules apply to a database. Everything else asks this module.

A database keeps one set of rules in its Config (`stored`). Only these events change it:

    a server opens it                  `Sources.choose`
    it is created again, or restored   `restored`, if there is a backup; then `Sources.choose`, without uploads
    its file changes                   the file's, which also end an upload to its project
    rules are uploaded to `dev`        those
    rules are deployed or rolled back  those, until the file says something new (`is_overruled`)
    `dev` is reset                     its file's, or none

A server does not choose again on taking over a database, which could undo a newer file on another server.

A request is judged by what is kept, with the exceptions of `in_force` and `trusted`. If that leaves no rules, `dev`
allows everything (`is_open`) and `serve` allows end users nothing.
"""

from pathlib import Path
from typing import Final, Literal

from msgspec import structs

from firebrick.database import Database, admin_record
from firebrick.database.config import Config
from firebrick.model import paths
from firebrick.rules.stored import SECTION, StoredRules
from firebrick.settings import Settings

KEEP: Final = "keep"


class Sources:
    """The rules that one server has to offer."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.files: dict[Path, StoredRules] = {}
        self.uploads: dict[str, StoredRules] = {}  # by project

    def choose(self, database: Database, with_uploads: bool) -> StoredRules | Literal["keep"] | None:
        """The rules that a database should keep from now on. The first case that fits decides."""
        if with_uploads and (uploaded := self.uploaded_for(database)):
            return uploaded
        if of_file := self.filed_for(database):
            return of_file
        if self.file_of(database):
            return KEEP  # it has had a mistake since the server started
        stored = StoredRules.of(database.config)
        if stored is None or stored.origin != "file":
            return KEEP  # an upload, a deploy or a backup's rules last until they are replaced
        if database.store.shared:
            return KEEP  # the file may be another server's
        if _is_copy_with_particular_rules(database.config):
            return structs.replace(stored, origin="backup")  # its source has left the settings, and no file suits it
        return None  # its file has left the settings

    def file_of(self, database: Database) -> Path | None:
        """A copy that the settings do not name follows its source, since the general file may be laxer."""
        own_id = paths.parse_database(database.name)[1]
        for database_id in (own_id, *admin_record.read(database.config).copied_from):
            if database_id in self._settings.database_ids:
                return self._settings.database(database_id).rules
        return None if _is_copy_with_particular_rules(database.config) else self._settings.rules

    def filed_for(self, database: Database) -> StoredRules | None:
        file = self.file_of(database)
        return self.files.get(file) if file else None

    def uploaded_for(self, database: Database) -> StoredRules | None:
        """An upload to a project is for all its databases but the named ones with files of their own."""
        has_own_file = self.file_of(database) not in (None, self._settings.database(paths.DEFAULT_DATABASE).rules)
        return None if has_own_file else self.uploads.get(paths.parse_database(database.name)[0])

    def end_upload(self, database: Database) -> None:
        """Its file has changed, and so is newer than any upload that it shares with its project."""
        if self.uploaded_for(database):
            del self.uploads[paths.parse_database(database.name)[0]]

    def read(self, file: Path) -> StoredRules:
        """A file's rules, marked with what later choices have to know."""
        of_dev, is_particular = not self._settings.production, file != self._settings.rules
        return structs.replace(StoredRules.read(file), of_dev=of_dev, is_particular=is_particular)


def _is_copy_with_particular_rules(config: Config) -> bool:
    stored = StoredRules.of(config)
    return bool(stored and stored.is_particular and admin_record.read(config).copied_from)


def restored(config: Config, backup: Config, is_new: bool) -> Config:
    """A Config with the rules of a backup, unless it has a file's or a deploy's: old rules must not displace those."""
    own, saved = StoredRules.of(config), StoredRules.of(backup)
    by_api = bool(admin_record.read(config).source_operation)
    if saved is None or (own and own.origin == "file" and not is_new):
        return config
    if own and own.origin == "deploy" and not (is_new and by_api):
        return config
    if saved.origin == "file" or saved.of_dev:
        # Whoever restores a file of `dev`'s has chosen its rules, but a clone is only a copy.
        saved = structs.replace(saved, origin="backup", of_dev=saved.of_dev and by_api)
    return config.with_section(SECTION, saved.encode())


def deployed(config: Config, rules: StoredRules) -> StoredRules:
    """A deploy's rules, marked with the file that they replace."""
    old = StoredRules.of(config)
    if old is None:
        return rules
    return structs.replace(
        rules, over=old.digest if old.origin == "file" else old.over, is_particular=old.is_particular
    )


def is_overruled(rules: StoredRules, config: Config) -> bool:
    """Whether these are of a file that has not changed since a deploy replaced it."""
    old = StoredRules.of(config)
    return bool(old and rules.origin == "file" and (old.over, old.of_dev) == (rules.digest, rules.of_dev))


def in_force(config: Config, unstored: bytes | None) -> bytes | None:
    """The rules of a changed file apply before they are stored, so that taking access away needs no room."""
    return unstored or config.sections.get(SECTION)


def trusted(rules: StoredRules, production: bool) -> bool:
    """Anyone can upload to `dev`, and tests leave lax rules behind, so `serve` disregards all rules of `dev`'s."""
    return not (production and (rules.origin == "endpoint" or rules.of_dev))


def is_open(config: Config, production: bool) -> bool:
    return not production and SECTION not in config.sections
