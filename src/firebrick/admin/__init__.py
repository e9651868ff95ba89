"""The work behind the Admin API, whose requests `service/admin` parses.

Each request that changes something becomes one of the `tasks`, which `operations` records and runs. `backups` takes
those that are scheduled, and `index_report` describes indexes. `project_backups` takes those of `[backup]`, and puts
them on a `shelf`.
"""
