"""`on_snapshot` in Google's Python and Node server SDKs."""

import queue

from tests.api.helpers import fill
from tests.support.programs import run_node
from tests.support.servers import PATIENCE_SECONDS


def test_python_follows_a_window(db, rest, database):
    snapshots = queue.SimpleQueue()
    fill(db, {f"c/{name}": {"n": n} for n, name in enumerate("abc")})

    def next_changes():
        return snapshots.get(timeout=PATIENCE_SECONDS)

    def note(documents, changes, read_time):
        snapshots.put([f"{change.type.name} {change.document.id}" for change in changes])

    watch = db.collection("c").order_by("n").limit(2).on_snapshot(note)
    try:
        assert next_changes() == ["ADDED a", "ADDED b"]
        db.document("c/b").update({"note": 1})
        assert next_changes() == ["MODIFIED b"]
        db.document("c/a").delete()
        assert next_changes() == ["REMOVED a", "ADDED c"]
        rest.delete(f"/emulator/v1/{database}/documents").raise_for_status()
        assert next_changes() == ["REMOVED b", "REMOVED c"]
    finally:
        watch.unsubscribe()


def test_node_follows_a_query_and_a_document(server, project):
    script = """
        import { Firestore } from "@google-cloud/firestore";
        const db = new Firestore({ projectId: process.argv[2] });
        let wake;
        const next = () => new Promise((resolve) => (wake = resolve));
        const fail = (error) => { throw error; };
        for (const [target, read] of [
          [db.collection("c").where("n", ">", 0), (s) => s.docChanges().map((c) => c.type).join() || "empty"],
          [db.doc("c/a"), (s) => s.get("n") ?? "absent"],
        ]) {
          const stop = target.onSnapshot((snapshot) => wake(read(snapshot)), fail);
          console.log(await next());
          for (const change of [(a) => a.set({ n: 1 }), (a) => a.set({ n: 2 }), (a) => a.delete()]) {
            console.log((await Promise.all([next(), change(db.doc("c/a"))]))[0]);
          }
          stop();
        }
        await db.terminate();
    """
    printed = run_node(script, project, env=server.env).split()
    assert printed == ["empty", "added", "modified", "removed", "absent", "1", "2", "absent"]
