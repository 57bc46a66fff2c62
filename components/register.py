"""Add the bundle to MLflow's registry, with its scores and its report. Running it again changes nothing."""

from paracap.ops.recording.mlflow_client import connect
from paracap.ops.recording.tracking import Tracker
from paracap.ops.versions.first_champion import offer_first_champion
from paracap.ops.versions.migration import migrate_versions
from paracap.ops.versions.promotion import notice_champion
from paracap.ops.versions.provenance import keep_provenance
from paracap.ops.versions.registry import Registry
from paracap.ops.versions.report import offer_report
from paracap.ops.versions.sharing import share_files
from paracap.ops.versions.training_record import keep_record
from paracap.ops.workspace import Workspace
from paracap.settings.schema import Settings


def run(workspace: Workspace, settings: Settings) -> None:
    with connect(workspace) as client:
        tracker = Tracker(client, workspace)
        run_id = tracker.model_run(settings)
        # Here and not in evaluate: the reports may come from DVC's cache, and an absent server must not cost them.
        tracker.log_evaluation(run_id)
        registry = Registry(client, workspace)
        keep_provenance(registry, run_id)
        registry.register(run_id)
        keep_record(registry)
        notice_champion(registry)
        offer_first_champion(registry)
        migrate_versions(registry)
        share_files(registry)
        offer_report(registry)
