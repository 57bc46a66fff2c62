"""`paracap check`."""

from pathlib import Path
from typing import Annotated

import typer

from paracap.cli import completion


def check(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A data set's folder, or its file of texts.")],
    images: Annotated[Path | None, typer.Option(metavar="DIR", help="The photos, if they lie elsewhere.")] = None,
    records: Annotated[bool, typer.Option("--records", help="Print each usable text as JSON Lines.")] = False,
    assignments: Annotated[list[str] | None, completion.set_option("A data setting. Repeatable.", "data.")] = None,
) -> None:
    """Say what a data set holds and what is wrong with it.

    The exit status is 2 if it cannot be read, or has too many bad rows.
    """
    from paracap.cli.check_report import report
    from paracap.core.settings.params import data_settings

    report(data, images, data_settings(str(data), assignments or ()), records)
