"""The manual against the code: its commands parse, its links lead somewhere, and its Python example runs."""

import re
import shlex
from pathlib import Path

import pytest

from s2bt.cli.command import Command

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
SHOWN = re.compile(r"^(?:#   |    |    [\d* ]+ )(?:s2bt |python -m data_prep\.)(.+)$", re.MULTILINE)


class Parsed(BaseException):
    pass


def test_every_command_shown_is_understood(cli, monkeypatch):
    parse = Command.parse

    def parse_only(*arguments, **options):
        parse(*arguments, **options)
        raise Parsed

    monkeypatch.setattr(Command, "parse", parse_only)
    lines = [line for page in [*PAGES, *ROOT.glob("configs/*.cfg")] for line in SHOWN.findall(page.read_text("utf-8"))]
    assert len(lines) > 60
    for line in lines:
        with pytest.raises(Parsed):
            cli(*shlex.split(line, comments=True))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.+)$", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], name


def test_the_python_example_finds_the_new_mat(valley, capsys):
    Path("demo").mkdir()
    Path("demo/simulated").symlink_to(valley.scenes.parent)
    exec((ROOT / "docs/python.md").read_text("utf-8").split("```python")[1].split("```")[0], {})
    assert "('Mill Lake (simulated)', " in capsys.readouterr().out
