"""Add the bundle to MLflow's registry, with its scores and its report. Running it again changes nothing."""

from paracap.core.settings.schema import Settings
from paracap.core.workspace import Workspace
from paracap.registry.client import connect
from paracap.registry.first_champion import offer_first_champion
from paracap.registry.migration import migrate_versions
from paracap.registry.promotion import notice_champion
from paracap.registry.provenance import keep_provenance
from paracap.registry.report import offer_report
from paracap.registry.sharing import share_files
from paracap.registry.tracking import Tracker
from paracap.registry.training_record import keep_record
from paracap.registry.versions import Registry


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
