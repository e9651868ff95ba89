"""docs/commands.md is made from the commands themselves. To remake it: python -m tests.cli.test_reference"""

import inspect
import re
from pathlib import Path

import click

from firebrick import cli
from firebrick.settings import OPTIONS

PAGE = Path(__file__).parents[2] / "docs" / "commands.md"
SETTINGS = {"--config", *(f"--{option.name}" for option in OPTIONS if option.help)}
TARGET = {"--server", "--project", "--database", "--key"}
HEAD = """\
# Commands

<!-- Generated: python -m tests.cli.test_reference -->

`firebrick COMMAND --help` prints the same. [Configuration](configuration.md) says how settings are also given as
variables and in `firebrick.toml`.
"""


def commands(command=cli.main, parent=None, name="firebrick"):
    context = click.Context(command, parent, info_name=name)
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            if not (child := command.get_command(context, name)).hidden:
                yield from commands(child, context, name)
    else:
        yield context


def options(context):
    """Each option's synopsis and meaning, by its long flag."""
    records = ((max(option.opts, key=len), option.get_help_record(context)) for option in context.command.params)
    return {flag: record for flag, record in records if record and flag.startswith("-")}


def table(records):
    rows = (f"| `{synopsis}` | {meaning} |" for synopsis, meaning in (map(escape, record) for record in records))
    return "\n".join(["| Option | Meaning |", "|---|---|", *rows])


def escape(text):
    return " ".join(text.split()).replace("|", "\\|").replace("*", "\\*")


def describe(context):
    own = options(context)
    yield f"## {context.command_path}"
    yield f"`{' '.join([context.command_path, *context.command.collect_usage_pieces(context)])}`"
    for paragraph in inspect.cleandoc(context.command.help).split("\n\n"):
        yield f"```text\n{paragraph[2:]}\n```" if paragraph.startswith("\b\n") else paragraph
    for shared, sentence in [
        (SETTINGS, "It takes every [setting](#settings)."),
        (
            TARGET,
            "It [talks to a running server](configuration.md#commands-that-talk-to-a-server).",
        ),
    ]:
        if shared <= own.keys():
            own = {flag: record for flag, record in own.items() if flag not in shared}
            yield sentence
    if own:
        yield table(own.values())


def page():
    contexts = list(commands())
    links = ", ".join(f"[{c.command_path[10:]}](#{c.command_path.replace(' ', '-')})" for c in contexts)
    dev = next(context for context in contexts if context.info_name == "dev")
    parts = [links, *(part for c in contexts for part in describe(c)), "## Settings", table(options(dev).values())]
    return HEAD + "\n" + "\n\n".join(parts) + "\n"


def test_the_page_is_up_to_date():
    assert PAGE.read_text() == page(), __doc__


def test_every_command_says_what_it_does():
    assert [context.command_path for context in commands() if not context.command.help] == []


def test_the_docs_and_deployment_files_use_only_real_commands_and_flags():
    root = PAGE.parents[1]
    known = {context.command_path: {flag for p in context.command.params for flag in p.opts} for context in commands()}
    used = 0
    for file in [root / "README.md", root / "deploy/firebrick.service", *PAGE.parent.glob("*.md")]:
        for line in re.findall(r"\bfirebrick [a-z][^`\n|#&;]*", file.read_text()):
            command = next((name for name in known if f"{line} ".startswith(f"{name} ")), None)
            flags = set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", line.partition(" -- ")[0])) - {"--help"}
            assert command is None or flags <= known[command], f"{file.name}: {line}"
            used += bool(command)
    assert used > 20


if __name__ == "__main__":
    PAGE.write_text(page())
