"""A plan as text, with what each operator did if it has run."""

from collections.abc import Iterator
from time import monotonic

from firebrick.pipeline.pages import Frame
from firebrick.pipeline.plans import Plan, nested_plans

_LINE_CHARACTERS = 400


def text(plan: Plan, frame: Frame, analyzed: bool, last_step: str) -> str:
    lines = ["Plan:", *_lines(plan, " ", analyzed), *([f" {last_step}"] if last_step else [])]
    if analyzed:
        lines += [
            "",
            "Execution:",
            f" results returned: {1 if last_step else plan.operators[-1].rows}",
            f" documents read: {frame.reader.documents_read}",
            f" peak working memory: {frame.budget.peak_bytes:,} B",
            f" time: {_milliseconds(monotonic() - frame.budget.started)}",
        ]
    return "\n".join(lines) + "\n"


def _lines(plan: Plan, indent: str, analyzed: bool) -> Iterator[str]:
    """In the order in which rows flow. An operator's time includes that of the plans indented below it."""
    earlier_seconds = 0.0
    for operator in plan.operators:
        line = str(operator)
        line = indent + (line if len(line) <= _LINE_CHARACTERS else line[:_LINE_CHARACTERS] + "...")
        if analyzed:
            line += f"  [rows: {operator.rows:,}; time: {_milliseconds(max(operator.seconds - earlier_seconds, 0))}]"
            earlier_seconds = operator.seconds
        yield line
        for nested in nested_plans(operator):
            yield from _lines(nested, indent + "    ", analyzed)


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.2f} ms"
