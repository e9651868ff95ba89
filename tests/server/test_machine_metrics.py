"""Adding up the metrics of a machine's workers."""

from firebrick.server.machine_metrics import MachineMetrics, Posts
from firebrick.server.metrics import Metrics
from firebrick.sharing.board import Board, State


def test_what_each_worker_holds_is_added_up_and_what_they_all_report_is_not():
    board, posts = Board(2), Posts(2)
    for board.me in range(2):
        board.states[board.me], own = State.READY, Metrics()
        for name in ("listeners", "function_runtimes_down"):
            own.gauge(name, "", lambda: 1)
        page = MachineMetrics(own, posts, board).page().decode().splitlines()
    assert {"firebrick_listeners 2.0", "firebrick_function_runtimes_down 1.0"} <= set(page)
