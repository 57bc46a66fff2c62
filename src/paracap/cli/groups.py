"""The list of commands in `paracap --help`: under headings, and with no line cut off."""

from inspect import cleandoc
from itertools import groupby
from typing import Any

from typer.core import TyperGroup


class GroupedCommands(TyperGroup):
    """Typer shows its panels only through rich, whose import would double the wait."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, members in groupby(self.commands.items(), lambda it: getattr(it[1], "rich_help_panel", "")):
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), _opening(it.help or "")) for name, it in members])


def _opening(text: str) -> str:
    return " ".join(cleandoc(text).partition("\n\n")[0].split())
