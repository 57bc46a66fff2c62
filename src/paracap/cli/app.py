"""The `paracap` command."""

import io
import sys
from collections.abc import Callable
from inspect import cleandoc
from itertools import groupby
from typing import Any

import typer
from typer.core import TyperGroup

from paracap.cli.ablate import ablate
from paracap.cli.caption import caption
from paracap.cli.check import check, verify
from paracap.cli.detectron2 import setup_detectron2
from paracap.cli.drift import drift
from paracap.cli.fill import fill
from paracap.cli.label_studio import from_label_studio, to_label_studio
from paracap.cli.maintenance import clean, doctor, gpu_check, upgrade
from paracap.cli.pipeline import init, run, stage
from paracap.cli.retraining import deploy, retrain, up
from paracap.cli.review import review
from paracap.cli.score import score
from paracap.cli.serve import serve
from paracap.cli.versions import adopt, models, promote, report, restore, rollback
from paracap.core.environment import collect_seldom
from paracap.core.errors import ParacapError, from_os_error
from paracap.core.escape import for_terminal, separate_logins, without_logins

COMMANDS: dict[str, list[Callable[..., None]]] = {
    "Train": [check, verify, init, run, report, ablate],
    "Use a model": [fill, review, caption, serve, score, drift, to_label_studio, from_label_studio],
    "Versions": [models, promote, rollback, adopt, restore],
    "Retrain": [retrain, up, deploy],
    "Maintenance": [doctor, clean, upgrade, gpu_check, setup_detectron2, stage],
}


class GroupedCommands(TyperGroup):
    """List the commands under headings. Typer does so only through rich, whose import would double the wait."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, members in groupby(self.commands.items(), lambda it: getattr(it[1], "rich_help_panel", "")):
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), _summary(it.help or "")) for name, it in members])


def _summary(text: str) -> str:
    return " ".join(cleandoc(text).partition("\n\n")[0].split())


app = typer.Typer(
    cls=GroupedCommands,
    help="Train, score, export and register a model that writes a paragraph about a photo.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for heading, commands in COMMANDS.items():
    for command in commands:
        app.command(rich_help_panel=heading)(command)


def main() -> None:
    collect_seldom()
    # A terminal that cannot show a word or a file's name is no reason to lose the rest.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    separate_logins()
    try:
        app(prog_name="paracap")
    except (ParacapError, OSError) as caught:
        error = from_os_error(caught) if isinstance(caught, OSError) else caught
        print(for_terminal(without_logins(f"Error: {error}")), file=sys.stderr)
        sys.exit(error.exit_code)
