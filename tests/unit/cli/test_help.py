import pytest
from typer.main import get_command
from typer.testing import CliRunner

from buildkit.cli.main import make_app


def groups(command, words=()):
    if hasattr(command, "commands"):
        yield words
        for name, below in command.commands.items():
            yield from groups(below, (*words, name))


@pytest.mark.parametrize("words", list(groups(get_command(make_app()))), ids=" ".join)
def test_no_summary_is_cut_short_in_80_columns(words):
    text = CliRunner().invoke(make_app(), [*words, "--help"], terminal_width=78).output
    listed = text.partition("Commands:\n" if words else "Start here:\n")[2].splitlines()
    assert listed
    assert [line for line in listed if line.endswith("...")] == []
