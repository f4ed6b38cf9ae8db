import re
import shlex
from pathlib import Path

import pytest
from mbc_connectors import cli
from typer.testing import CliRunner

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["docs/commands.md", "docs/walk.md"])
def test_command_line_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL))
    for line in script.splitlines():
        program, *arguments = shlex.split(line)
        if program == "echo":
            text, _, name = arguments
            Path(name).write_text(text)
            continue
        assert program == "mbc-stream"
        result = CliRunner().invoke(cli.app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, (line, result.output)
    outputs = re.findall(r"(?:--output|--save|--report|--predictions|>) (\S+)", script)
    assert {path.name for path in tmp_path.iterdir()} == set(outputs)


def get_anchors(markdown):
    """Return the anchors that GitHub generates for the headings in `markdown`."""
    headings = re.findall(r"(?m)^#+ (.*)", markdown)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_point_to_existing_files_and_headings():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            linked = page.parent / target if target else page
            assert anchor in {"", *get_anchors(linked.read_text("utf-8"))}, (page.name, target, anchor)
