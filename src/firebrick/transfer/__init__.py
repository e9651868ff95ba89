"""Moving data in and out: export formats, imports, backups and expiry.

Documents travel through this package as serialized `Document` messages, the form in which they are stored, and in
pages (`frames.Page`), so that memory does not grow with the database.
"""
