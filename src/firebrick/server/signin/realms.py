"""The projects that users sign in to, and which of them a request means."""

from firebrick.accounts.mail import Mailer
from firebrick.accounts.passwords import Passwords
from firebrick.accounts.realm import Realm
from firebrick.accounts.records import Refused
from firebrick.database import Databases
from firebrick.model import paths
from firebrick.model.errors import NotFound, excerpt
from firebrick.settings import Settings


class Realms:
    def __init__(self, settings: Settings, databases: Databases, public_url: str) -> None:
        self.settings = settings
        self.in_use: dict[str, Realm] = {}
        self._passwords = Passwords(settings)
        self._mailer = Mailer(settings)
        self._databases = databases
        self._url = public_url

    def __getitem__(self, project: str) -> Realm:
        if project not in self.in_use:
            paths.parse_database(paths.database_name(project))
            if self.settings.production and project not in self.settings.projects:
                raise NotFound(f"There is no project {excerpt(project)}.")
            shared = self.settings, self._databases, self._url, self._passwords, self._mailer
            self.in_use[project] = Realm(project, *shared)
        return self.in_use[project]

    def of_api_key(self, key: str) -> Realm:
        """The client SDKs name no project, only their `apiKey`. So where there is a choice, that is a project's id."""
        projects = self.settings.projects
        if key in projects or (key and not projects):
            return self[key]
        if len(projects) == 1 or (projects and not self.settings.production):
            return self[projects[0]]
        raise Refused("INVALID_API_KEY : Give the id of the project as apiKey.")

    async def stop(self) -> None:
        await self._mailer.stop()
        self._passwords.close()
