"""`paracap models`, `promote`, `rollback`, `adopt`, `restore` and `report`."""

import json
import os
import shlex
import sys
import webbrowser
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from paracap.cli.tables import columns, figure
from paracap.core.errors import ParacapError
from paracap.core.escape import printable

if TYPE_CHECKING:
    from paracap.registry.versions import Registry, Version

SHOWN = {"val.cider": "Val CIDEr", "val.bleu_4": "Val BLEU-4", "test.cider": "Test CIDEr", "test.bleu_4": "Test BLEU-4"}
# Where any version has them.
OF_TRUTH = {"val.truth": "Val truth", "val.coverage": "Val coverage", "val.words": "Val words"}
OF_REVIEWS = ("Reviews", "Accepted (95% interval)", "Edit distance")
VersionArgument = Annotated[str, typer.Argument(metavar="VERSION", help="A version's number, or an alias.")]


def models(as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False) -> None:
    """List the registered versions, with their aliases, verdicts, scores and reviews."""
    from paracap.data.reviews import ReviewLog
    from paracap.registry.reviews import record_reviews

    with _registry() as registry:
        record_reviews(registry.workspace, ReviewLog(registry.workspace))
        versions = registry.versions()
        if as_json:
            print(json.dumps([asdict(version) for version in versions], indent=2))
            return
        if versions:
            print(f"{registry.name}\n{_table(versions)}")
        for it in versions:
            if it.aliases and it.acceptance_fall:
                print(f"\n{printable(it.acceptance_fall)}")
        try:
            registry.resolve("champion")
        except ParacapError as error:  # It says why there is none.
            print(f"\n{printable(error.cause)}\n{error.hint}" if versions else f"{error.cause} {error.hint}")
        else:
            if versions[-1].reason:
                print(f"\nThe gate on version {versions[-1].version}: {printable(versions[-1].reason)}")


def promote(version: VersionArgument) -> None:
    """Make a version the champion, whatever the gate said of it."""
    from paracap.core.progress import note
    from paracap.registry import promotion

    with _registry() as registry:
        chosen = registry.resolve(version)
        previous = promotion.promote(registry, chosen, "by `paracap promote`.")
    if previous and previous.version == chosen.version:
        print(f"Version {chosen.version} of {registry.name} is the champion already.")
        return
    if chosen.verdict not in (None, "passed"):
        note(f"The gate did not pass it. {chosen.reason}")
    elif chosen.against and previous and chosen.against != previous.version:
        note(f"It passed against version {chosen.against}, and was never compared with version {previous.version}.")
    way_back = f" `paracap rollback` returns to version {previous.version}." if previous else ""
    print(f"Version {chosen.version} of {registry.name} is the champion.{way_back}")


def rollback() -> None:
    """Return to the champion before this one."""
    from paracap.registry import promotion

    with _registry() as registry:
        print(f"Version {promotion.rollback(registry).version} of {registry.name} is the champion again.", flush=True)


def adopt() -> None:
    """Take the champion that git and DVC brought."""
    from paracap.registry import clones

    with _registry() as registry:
        print(f"Version {clones.adopt(registry).version} of {registry.name} is the champion.")


def restore(
    version: VersionArgument,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to make the new workspace.")],
) -> None:
    """Make a workspace with a version's code, settings and data. Exits 1 if any of it is lost."""
    from paracap.core.workspace import Workspace
    from paracap.pipeline.restore import RECORD, restore_version
    from paracap.registry.client import is_embedded
    from paracap.registry.provenance import code_tags

    with _registry() as registry:
        chosen = registry.resolve(version)
        restored, run = restore_version(registry, chosen, folder), registry.run_of(chosen)
    origin, start_from = restored.origin, Workspace(folder, folder).settings().train.start_from
    is_running = origin["paracap.code"] == code_tags()["paracap.code"]

    lines = [f"Restored version {chosen.version} of {registry.name} in {folder}.", ""]
    lines.append(f"Code: {_code(origin)}, on Python {origin['python']}.")
    lines.append("  That is the code now running." if is_running else "  That is not the code now running.")
    if run and run.data.tags.get("paracap.code") != origin["paracap.code"]:
        lines.append(f"  Its weights were trained earlier, by other code: {_code(run.data.tags)}.")
    lines.append("Settings: params.yaml, dvc.yaml and dvc.lock, as they stood.")
    lines += [f"  The workspace was at commit {origin['workspace.commit']}."] if origin["workspace.commit"] else []
    lines += [f"  The encoder was {origin['encoder']}."] if origin["encoder"] else []
    lines += (
        [f"  It began from the weights of version {start_from}, which only this registry has."] if start_from else []
    )
    lines += ["Data and other inputs:", *(f"  {sentence}" for sentence in restored.found), ""]
    if restored.is_complete:
        lines += ["To train it again:", f"  cd {shlex.quote(str(folder))}"]
        if not is_running:
            lines.append("  python -m venv .venv && source .venv/bin/activate")
            lines.append(f"  pip install --no-deps {RECORD}/paracap-*.whl -r {RECORD}/requirements.txt")
        this_registry = f"MLFLOW_TRACKING_URI={shlex.quote(registry.client.tracking_uri)} "
        lines.append(f"  {this_registry if start_from and is_embedded() else ''}paracap run")
    else:
        lines.append("This is not all that the version was made from.")
    print("\n".join(map(printable, lines)))
    raise typer.Exit(0 if restored.is_complete else 1)


def report(
    model: Annotated[
        str | None, typer.Option(metavar="REF", help="Fetch the report of this version or alias instead.")
    ] = None,
    show: Annotated[bool, typer.Option("--open/--no-open", help="Open it in a browser, if there is one.")] = True,
) -> None:
    """Show the last run's scores, photos, attention, curves and model card."""
    from paracap.registry.report import fetch_report, update_report

    with _registry() as registry:
        if model is None:
            with registry.workspace.lock():
                file = update_report(registry)
        else:
            file = fetch_report(registry, registry.resolve(model))
    print(file, flush=True)
    # Without a desktop, Python would start a text browser in the terminal.
    has_desktop = sys.platform in ("darwin", "win32") or any(map(os.getenv, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    if show and has_desktop:
        webbrowser.open(file.as_uri())


def _table(versions: list["Version"]) -> str:
    shown = SHOWN | {key: title for key, title in OF_TRUTH.items() if any(key in it.scores for it in versions)}
    of_reviews = OF_REVIEWS if any(it.reviews for it in versions) else ()
    rows = [["Version", "Aliases", "Verdict", "Against", "Policy", *shown.values(), *of_reviews, "Created (UTC)"]]
    for it in versions:
        verdict = it.verdict or ("experiment" if it.experiment else None)
        cells = [printable(str(cell or "-")) for cell in (", ".join(it.aliases), verdict, it.against, it.policy)]
        scores = [figure(it.scores.get(key)) for key in shown]
        reviews = _review_cells(it.reviews) if of_reviews else []
        rows.append([str(it.version), *cells, *scores, *reviews, it.created[:16].replace("T", " ")])
    if any(it.reviews.get("sampled") == 0 for it in versions):
        return f"{columns(rows)}\n* Of all its reviews, as none was drawn at random. Hard items may have come first."
    return columns(rows)


def _review_cells(reviews: Mapping[str, float]) -> list[str]:
    match reviews:
        case {
            "decisions": count,
            "acceptance": rate,
            "acceptance_low": low,
            "acceptance_high": high,
            "edit_distance": distance,
        }:
            return [f"{count:,.0f}", f"{rate:.0%} ({low:.0%} to {high:.0%})", f"{distance:.2f}"]
        case {"decisions": count, "all.acceptance": rate, "all.edit_distance": distance}:
            return [f"{count:,.0f}", f"{rate:.0%}*", f"{distance:.2f}*"]
    return ["-"] * len(OF_REVIEWS)


def _registry() -> AbstractContextManager["Registry"]:
    from paracap.core.workspace import Workspace
    from paracap.registry.clones import open_synced

    return open_synced(Workspace.find())


def _code(tags: Mapping[str, str | None]) -> str:
    commit = tags.get("paracap.commit")
    return f"paracap {tags.get('paracap.version', 'of an unknown version')}" + (f", commit {commit}" if commit else "")
