"""The coverage report as one self-contained page: the source, with each condition coloured by its outcomes."""

from collections.abc import Iterator
from html import escape

from firebrick.rules.coverage import ERROR, FALSE, OTHER, TRUE, Coverage, Probe

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif; }
body { margin: 2rem; }
h1 { font-size: 1.3rem; }
main { display: flex; gap: 1.2rem; overflow-x: auto; }
pre { margin: 0; font: 13px/1.7 ui-monospace, monospace; }
.lines { text-align: right; opacity: .5; user-select: none; }
mark { color: inherit; border-radius: 3px; }
.both { background: #2da44e44; }
.one { background: #d4a72c44; }
.never { background: #f8514944; text-decoration: underline dotted; }
span[title]:hover, mark[title]:hover { outline: 1px solid; }
"""


def render(coverage: Coverage) -> str:
    source = coverage.source
    leaves = [coverage.outcomes(probe) for probe in _leaves(coverage.roots)]
    lines = "\n".join(map(str, range(1, source.position(len(source.text))[0] + 1)))
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>Rules coverage</title><style>{_STYLE}</style>'
        f"<h1>Coverage of {escape(source.name)}</h1>"
        f"<p>{sum(map(any, leaves))} of {len(leaves)} conditions were evaluated. Point at one to see its counts.</p>"
        '<p><mark class="both">both outcomes, or a value</mark> <mark class="one">one outcome only</mark> '
        '<mark class="never">never evaluated</mark></p>'
        f'<main><pre class="lines" aria-hidden="true">{lines}</pre>'
        f"<pre>\n{''.join(_marked(coverage, coverage.roots, 0, len(source.text)))}</pre></main></html>"
    )


def _leaves(probes: list[Probe]) -> Iterator[Probe]:
    for probe in probes:
        yield from _leaves(probe.children) if probe.children else [probe]


def _marked(coverage: Coverage, probes: list[Probe], start: int, end: int) -> Iterator[str]:
    text = coverage.source.text
    for probe in sorted(probes, key=lambda probe: probe.node.start):
        counts = coverage.outcomes(probe)
        labels = {TRUE: "true", FALSE: "false", OTHER: "a value", ERROR: f"an error ({probe.last_error})"}
        title = ", ".join(f"{counts[outcome]} × {label}" for outcome, label in labels.items() if counts[outcome])
        both = counts[OTHER] or (counts[TRUE] and counts[FALSE] + counts[ERROR])
        tag, grade = ("span", "") if probe.children else ("mark", "both" if both else "one" if title else "never")
        yield f'{escape(text[start : probe.node.start])}<{tag} class="{grade}" title="{escape(title or "never")}">'
        yield from _marked(coverage, probe.children, probe.node.start, probe.node.end)
        yield f"</{tag}>"
        start = probe.node.end
    yield escape(text[start:end])
