"""google.firestore.admin.v1.FirestoreAdmin, and google.longrunning.Operations.

A handler checks a request and turns it into a `transfer.tasks` task, or describes what is stored as a resource.
"""

import operator
import re
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from google.protobuf.text_format import MessageToString

from firebrick.model import audit
from firebrick.model.caller import Caller
from firebrick.model.errors import PermissionDenied
from firebrick.model.protos import Message
from firebrick.service.admin import backups, databases, documents, indexes, operations
from firebrick.service.admin.context import Admin, Context, longrunning, pb
from firebrick.service.api import Empty, Kind, Service

__all__ = ["RPCS", "Admin", "register"]


class Rpc(NamedTuple):
    name: str
    handler: Callable[[Context, Message], Awaitable[Message]]
    response: Any
    verb: str  # of its REST form; all but GET change something
    template: str
    body: str = ""

    @property
    def is_longrunning(self) -> bool:
        return "Operation" in self.name

    @property
    def path(self) -> str:
        service = "google.longrunning.Operations" if self.is_longrunning else "google.firestore.admin.v1.FirestoreAdmin"
        return f"/{service}/{self.name}"


_P, _D = "projects/*", "projects/*/databases/*"
_G, _L = f"{_D}/collectionGroups/*", f"{_P}/locations/*"
_LONG = longrunning.Operation

# fmt: off
RPCS = [
    Rpc("CreateDatabase", databases.create, _LONG, "POST", f"{{parent={_P}}}/databases", "database"),
    Rpc("GetDatabase", databases.get, pb.Database, "GET", f"{{name={_D}}}"),
    Rpc("ListDatabases", databases.list_, pb.ListDatabasesResponse, "GET", f"{{parent={_P}}}/databases"),
    Rpc("UpdateDatabase", databases.update, _LONG, "PATCH", f"{{database.name={_D}}}", "database"),
    Rpc("DeleteDatabase", databases.delete, _LONG, "DELETE", f"{{name={_D}}}"),
    Rpc("RestoreDatabase", databases.restore, _LONG, "POST", f"{{parent={_P}}}/databases:restore", "*"),
    Rpc("CloneDatabase", databases.clone, _LONG, "POST", f"{{parent={_P}}}/databases:clone", "*"),

    Rpc("CreateIndex", indexes.create, _LONG, "POST", f"{{parent={_G}}}/indexes", "index"),
    Rpc("GetIndex", indexes.get, pb.Index, "GET", f"{{name={_G}/indexes/*}}"),
    Rpc("ListIndexes", indexes.list_, pb.ListIndexesResponse, "GET", f"{{parent={_G}}}/indexes"),
    Rpc("DeleteIndex", indexes.delete, Empty, "DELETE", f"{{name={_G}/indexes/*}}"),
    Rpc("GetField", indexes.get_field, pb.Field, "GET", f"{{name={_G}/fields/*}}"),
    Rpc("ListFields", indexes.list_fields, pb.ListFieldsResponse, "GET", f"{{parent={_G}}}/fields"),
    Rpc("UpdateField", indexes.update_field, _LONG, "PATCH", f"{{field.name={_G}/fields/*}}", "field"),

    Rpc("ExportDocuments", documents.export, _LONG, "POST", f"{{name={_D}}}:exportDocuments", "*"),
    Rpc("ImportDocuments", documents.import_, _LONG, "POST", f"{{name={_D}}}:importDocuments", "*"),
    Rpc("BulkDeleteDocuments", documents.bulk_delete, _LONG, "POST", f"{{name={_D}}}:bulkDeleteDocuments", "*"),

    Rpc("GetBackup", backups.get, pb.Backup, "GET", f"{{name={_L}/backups/*}}"),
    Rpc("ListBackups", backups.list_, pb.ListBackupsResponse, "GET", f"{{parent={_L}}}/backups"),
    Rpc("DeleteBackup", backups.delete, Empty, "DELETE", f"{{name={_L}/backups/*}}"),
    Rpc("CreateBackupSchedule", backups.create_schedule, pb.BackupSchedule,
        "POST", f"{{parent={_D}}}/backupSchedules", "backup_schedule"),
    Rpc("GetBackupSchedule", backups.get_schedule, pb.BackupSchedule, "GET", f"{{name={_D}/backupSchedules/*}}"),
    Rpc("ListBackupSchedules", backups.list_schedules, pb.ListBackupSchedulesResponse,
        "GET", f"{{parent={_D}}}/backupSchedules"),
    Rpc("UpdateBackupSchedule", backups.update_schedule, pb.BackupSchedule,
        "PATCH", f"{{backup_schedule.name={_D}/backupSchedules/*}}", "backup_schedule"),
    Rpc("DeleteBackupSchedule", backups.delete_schedule, Empty, "DELETE", f"{{name={_D}/backupSchedules/*}}"),

    Rpc("GetOperation", operations.get, _LONG, "GET", f"{{name={_D}/operations/*}}"),
    Rpc("ListOperations", operations.list_, longrunning.ListOperationsResponse, "GET", f"{{name={_D}}}/operations"),
    Rpc("CancelOperation", operations.cancel, Empty, "POST", f"{{name={_D}/operations/*}}:cancel", "*"),
    Rpc("DeleteOperation", operations.delete, Empty, "DELETE", f"{{name={_D}/operations/*}}"),
]
# fmt: on


def register(admin: Admin) -> None:
    for rpc in RPCS:
        request = getattr(longrunning if rpc.is_longrunning else pb, f"{rpc.name}Request")
        admin.service.add(rpc.path, Kind.UNARY, request, rpc.response, _checked(admin, rpc), rpc.verb != "GET")


def _checked(admin: Admin, rpc: Rpc) -> Callable[[Service, Caller, Message], Awaitable[bytes]]:
    async def handle(service: Service, caller: Caller, request: Message) -> bytes:
        # Google's admin clients know nothing of emulators, so they do not call themselves `owner` as the others do.
        trusted = not admin.settings.production and caller.claims is None
        if not (caller.admin or trusted):
            raise PermissionDenied("The Admin API needs a service-account key. Security rules cannot grant access.")
        if rpc.verb == "GET":
            response = await rpc.handler(Context(admin, caller), request)
        else:
            with audit.recording(caller, rpc.name, resource_of(request), request=_text(request)) as details:
                response = await rpc.handler(Context(admin, caller), request)
                details["result"] = getattr(response, "name", None)
        serialized: bytes = response.SerializeToString()
        return serialized

    resource_of = operator.attrgetter(re.split("[{=]", rpc.template)[1])
    return handle


def _text(request: Message) -> str:
    """No request of this API holds documents or secrets, so the audit log takes all of it."""
    return MessageToString(request, as_one_line=True)
