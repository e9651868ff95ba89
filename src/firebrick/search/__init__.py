"""Vector and text search, through indexes that live beside the tables.

Such an index is derived from the documents, local to one server, and never the only copy of anything. The Config says
which there are (`definitions`). For each, a `keeper` builds files in the server's own folder, follows the feed, and
every so often publishes a *view*: the index as of one closed time. `shelf` starts and stops the keepers.

A search reads at its snapshot's time, which is seldom the view's. So `candidates` gives it

1. the documents that changed between the two times, in either direction, to be judged without the index, and then
2. the view's hits among all others, best first, for as long as the search wants more.

Each is read from the snapshot and checked against the query. The matches are therefore those of a scan, on any engine
and at any time. Where a filter turns most hits down, or the view is missing or too far away, a search does scan.

`vectors` and `text` are the two kinds. They are slow to import, so nothing here imports them until they are needed.
"""
