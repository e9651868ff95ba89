"""A whole request: its pipeline, checked and planned, and its options."""

from dataclasses import dataclass
from typing import Literal

from firebrick.model.errors import InvalidArgument, excerpt
from firebrick.model.protos import Message
from firebrick.pipeline import planner
from firebrick.pipeline.joins import Join
from firebrick.pipeline.parser import Parser, Request
from firebrick.pipeline.plans import Plan
from firebrick.pipeline.reader import Reader
from firebrick.pipeline.sources import Scan
from firebrick.pipeline.stages import WRITES, parse_stages
from firebrick.pipeline.writes import Write, parse_write

Mode = Literal["execute", "explain", "analyze"]


@dataclass
class Pipeline:
    plan: Plan
    write: Write | None
    mode: Mode
    memory_limit: int | None
    """In bytes. A request can ask for less than the server allows, never for more."""

    @staticmethod
    def parse(message: Message, database: str, time: int) -> "Pipeline":
        """From a `StructuredPipeline`. `time` is what `current_timestamp` gives."""
        parser, stages = Parser(Request(database, time, parse_stages)), message.pipeline.stages
        mode = _mode(message.options)
        given = message.options.get("memory_limit")
        memory_limit = None if given is None else parser.constant(given, "The memory_limit", "an integer", int)
        if stages and stages[-1].name in WRITES:
            write = parse_write(parser, stages)
            return Pipeline(write.plan, write, mode, memory_limit)
        plan = planner.decode_only_needed(planner.plan(parse_stages(parser, stages), database))
        return Pipeline(plan, None, mode, memory_limit)

    async def choose_indexes(self, reader: Reader) -> None:
        for operator in self.plan.walk():
            if isinstance(operator, Scan | Join):
                await operator.choose(reader)

    async def close(self) -> None:
        for operator in self.plan.walk():
            if isinstance(operator, Join):
                await operator.close()


def _mode(options: Message) -> Mode:
    # The Node SDK repeats `atomic` here, and `index_mode` has one value: to use the indexes that seem best.
    for name in set(options) - {"explain_options", "memory_limit", "index_mode", "atomic"}:
        raise InvalidArgument(f"A pipeline has no option {excerpt(name)}.")
    if "explain_options" not in options:
        return "execute"
    given = {name: value.string_value.lower() for name, value in options["explain_options"].map_value.fields.items()}
    if given.get("output_format", "text") != "text":
        raise InvalidArgument(f"The explain output_format must be 'text', not {excerpt(given['output_format'])}.")
    modes: dict[str, Mode] = {"execute": "execute", "explain": "explain", "analyze": "analyze"}
    if (mode := modes.get(given.get("mode", "execute"))) is None:
        raise InvalidArgument(f"The explain mode must be one of {', '.join(modes)}, not {excerpt(given['mode'])}.")
    return mode
