import shutil
import sys

import pytest
from mbc_connectors import cli
from playwright.sync_api import sync_playwright

from tests.helpers import require_tools


@pytest.fixture
def browser():
    """Playwright runs an event loop in this thread, so request any fixture that starts a server first."""
    program = shutil.which("chromium")
    require_tools([] if program else ["chromium"])
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Return a function that runs mbc-stream in a temporary directory, and returns its output or its error.

    It runs within this process, which saves the second that importing the model takes.
    """

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["mbc-stream", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            cli.app()
        printed = capsys.readouterr()
        call.stderr = printed.err
        return exit_info.value.code or printed.out

    monkeypatch.chdir(tmp_path)
    return call
