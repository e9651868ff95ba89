"""The README's example runs, and the manual's links lead somewhere. Each feature's tests run its own page."""

import os
import re
import subprocess
import sys
from pathlib import Path

from firebrick.database import index_file

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)[1]


def test_the_readme_example(server):
    command = [sys.executable, "-c", example("README.md", "python")]
    assert subprocess.check_output(command, env=os.environ | server.env, text=True) == "Lisbon\n"


def test_the_index_file_example(tmp_path):
    (tmp_path / "indexes.json").write_text(example("docs/indexes.md", "json"))
    (index,), (override,) = index_file.read(tmp_path / "indexes.json")
    assert [field.mode for field in index.fields] == ["contains", "desc", "desc"]
    assert (override.path, override.indexes) == (("body",), frozenset())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_the_readme_names_every_page():
    reached = set()
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)\s]*))?\)", prose):
            target = (page.parent / file).resolve() if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {file}#{anchor}"
            if page.name == "README.md":
                reached.add(target)
    assert reached >= set(PAGES[1:])
