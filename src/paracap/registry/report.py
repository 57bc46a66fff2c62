"""Keep reports/report.html, its copy in MLflow and the version's card in step with the workspace's bundle.

The report compares with another version, which DVC cannot see, so it is no output of a stage. It carries a key that
names all that it was made from, and is made again only when that changes.
"""

import shutil
from contextlib import suppress
from importlib.metadata import version as installed_version
from pathlib import Path

from paracap.core.errors import ParacapError
from paracap.core.files import file_digest, replacing, scratch_folder, value_digest, write_text
from paracap.core.progress import note
from paracap.core.workspace import Workspace
from paracap.evaluation.reports import DETAILS, METRICS
from paracap.registry.client import may_upload_data
from paracap.registry.promotion import rollback_target
from paracap.registry.report_inputs import HINT, folder_in_run, gather, write_paragraphs
from paracap.registry.tracking import HISTORY
from paracap.registry.versions import CHAMPION, Registry, Version
from paracap.reporting.model_card import CARD_FILE
from paracap.reporting.page import render

REPORT = "report.html"
IGNORED = "/reports/report*.html"
REPORT_TAG = "paracap.report"  # The key of the version's last report.
CARD_TAG = "paracap.card"  # The digest of the description that paracap wrote.
LONGEST_DESCRIPTION = 5000  # MLflow's.


def offer_report(registry: Registry) -> None:
    """As `keep_report`, for a caller whose own work must not be lost to a failure here."""
    try:
        keep_report(registry)
    except Exception as error:
        with suppress(OSError):  # It would be taken for this model's.
            (registry.workspace.reports / REPORT).unlink()
        cause = error.cause if isinstance(error, ParacapError) else repr(error)
        note(f"The model is registered, but its report was not made: {cause}\nTry again with `paracap report`.")


def keep_report(registry: Registry) -> Path:
    """The caller holds the workspace's lock."""
    workspace, file = registry.workspace, registry.workspace.reports / REPORT
    inputs = [
        workspace.photos_file,
        workspace.model / HISTORY,
        workspace.reports / METRICS,
        workspace.reports / DETAILS,
    ]
    is_scored = workspace.bundle.is_dir() and all(path.exists() for path in inputs)
    version = registry.holding(workspace.bundle) if is_scored else None
    if version is None:
        raise ParacapError(
            "This workspace holds no scored and registered model.",
            HINT,
        )
    champion = registry.with_alias(CHAMPION)
    # So a promotion changes no report: the champion that it was measured against is then the one before it.
    rival = rollback_target(registry) if champion and champion.version == version.version else champion
    versions = [(it.version, it.bundle) for it in (version, rival) if it]
    is_sent = may_upload_data(workspace) and registry.run_of(version) is not None
    key = value_digest([registry.name, versions, [*map(file_digest, inputs)], installed_version("paracap"), is_sent])
    if _has_key(file, key) and registry.tags(version).get(REPORT_TAG) == key:
        return file

    _keep_out_of_git(workspace)
    run = gather(registry, version, rival, key)
    _describe(registry, version, run.card.markdown())
    write_text(file, render(run))
    with scratch_folder(workspace.state) as scratch:
        write_text(scratch / CARD_FILE, run.card.markdown())
        registry.put_card(version, scratch / CARD_FILE)
        with replacing(scratch / REPORT if is_sent else _kept_here(workspace, version)) as draft:
            shutil.copyfile(file, draft)
        if is_sent:
            _kept_here(workspace, version).unlink(missing_ok=True)
            write_paragraphs(run, scratch)
        if registry.run_of(version):
            registry.client.log_artifacts(str(version.run_id), str(scratch), folder_in_run(version))
    registry.set_tags(version, {REPORT_TAG: key})
    return file


def fetch_report(registry: Registry, version: Version) -> Path:
    workspace, run, path = registry.workspace, str(version.run_id), f"{folder_in_run(version)}/{REPORT}"
    kept, file = _kept_here(workspace, version), workspace.reports / f"report-{version.version}.html"
    if not (kept.exists() or (version.run_id and registry.has_file(run, path))):
        raise ParacapError(
            f"Version {version.version} has no report in MLflow. A shared one gets it only with mlflow.upload_data.",
            "A report is made where the model was trained: use `paracap report` in the workspace that holds it.",
        )
    _keep_out_of_git(workspace)
    with replacing(file) as draft, scratch_folder(workspace.state) as scratch:
        shutil.copyfile(kept if kept.exists() else registry.client.download_artifacts(run, path, str(scratch)), draft)
    return file


def _kept_here(workspace: Workspace, version: Version) -> Path:
    """For a report that MLflow was not given."""
    return workspace.state / "reports" / f"{version.version}-{str(version.bundle)[:16]}.html"


def _has_key(file: Path, key: str) -> bool:
    return file.is_file() and key.encode() in file.read_bytes()


def _describe(registry: Registry, version: Version, card: str) -> None:
    """A description that a person has written or edited stays."""
    stored = registry.client.get_model_version(registry.name, str(version.version))
    card = card if len(card) <= LONGEST_DESCRIPTION else f"{card[: LONGEST_DESCRIPTION - 1]}…"
    if stored.description in (None, "", card) or stored.tags.get(CARD_TAG) == value_digest(stored.description):
        registry.client.update_model_version(registry.name, str(version.version), card)
        registry.set_tags(version, {CARD_TAG: value_digest(card)})


def _keep_out_of_git(workspace: Workspace) -> None:
    """For a workspace that was made before there were reports."""
    file = workspace.root / ".gitignore"
    present = file.read_bytes() if file.exists() else b""
    if {b"/reports/", IGNORED.encode()}.isdisjoint(present.splitlines()):
        with file.open("a", encoding="utf-8") as stream:
            stream.write(f"{IGNORED}\n" if present[-1:] in b"\n" else f"\n{IGNORED}\n")
