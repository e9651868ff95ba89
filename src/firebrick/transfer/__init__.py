"""Moving data in and out: exports, imports, backup files and restores.

    out   dumping -> frames -> exporting -> google_export (entities, log), jsonl (plain), tables or archive
    in    staging or archive -> moving -> importing -> loading, on the server that sequences the database

Each path is the same in a command, where its arrow to or from the database crosses HTTP, and inside a server, where
it is one of `admin.tasks`. Documents travel as serialized `Document` messages, the form in which they are stored,
and a page at a time, so memory does not grow with the database.
"""
