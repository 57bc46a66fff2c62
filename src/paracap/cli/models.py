"""`paracap models`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from paracap.cli.tables import columns, figure

SHOWN = {"val.cider": "Val CIDEr", "val.bleu_4": "Val BLEU-4", "test.cider": "Test CIDEr", "test.bleu_4": "Test BLEU-4"}


def models(as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False) -> None:
    """List the registered versions, with their aliases, verdicts and scores."""
    from paracap.core.escape import printable
    from paracap.core.workspace import Workspace
    from paracap.registry.client import connect
    from paracap.registry.versions import CHALLENGER, CHAMPION, Registry, why_waiting

    workspace = Workspace.find()
    with connect(workspace) as client:
        registry = Registry(client, workspace)
        versions = registry.versions()
    if as_json:
        print(json.dumps([asdict(version) for version in versions], indent=2))
    elif not versions:
        print(f"No version of {registry.name} is registered yet. Train one with `paracap run`.")
    else:
        rows = [["Version", "Aliases", "Verdict", "Against", "Policy", *SHOWN.values(), "Created (UTC)"]]
        for it in versions:
            scores = [figure(it.scores.get(key)) for key in SHOWN]
            created = it.created[:16].replace("T", " ")
            against = str(it.against or "")
            verdict = it.verdict or ("experiment" if it.experiment else None)
            words = [printable(cell or "-") for cell in (", ".join(it.aliases), verdict, against, it.policy)]
            rows.append([str(it.version), *words, *scores, created])
        print(f"{registry.name}\n{columns(rows)}")
        if not any(CHAMPION in it.aliases for it in versions):
            waiting = next((it for it in versions if CHALLENGER in it.aliases), versions[-1])
            print(f"\nThere is no champion. {printable(why_waiting(waiting))}\n{waiting.way_to_use}")
        elif versions[-1].reason:
            print(f"\nThe gate on version {versions[-1].version}: {printable(versions[-1].reason)}")
