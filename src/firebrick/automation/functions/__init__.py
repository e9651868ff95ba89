"""Running a folder of Firebase Functions, which is called a *codebase*.

A `codebase.Codebase` keeps one `runtime.Runtime` alive: a Node or Python process that runs a script of `hosts`. That
loads the user's code, and answers with the *manifest* that the functions SDK makes of it. `manifest` finds the
Firestore triggers there, which become ordinary triggers with cursors, and the schedules, which `scheduler` keeps.

Neither direction has a port that another user of the machine could reach. Calls go to the runtime over a socket pair
that it inherits. Its Admin SDK comes back by a Unix socket in a private folder (`server.http.door`).
"""
