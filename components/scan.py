"""Hash the data that DVC does not reach. It runs every time, so that even a bare `dvc repro` sees a new link."""

from paracap.core.files import write_json
from paracap.core.settings.schema import Settings
from paracap.core.workspace import Workspace
from paracap.pipeline.inputs import scan_data


def run(workspace: Workspace, settings: Settings) -> None:
    write_json(workspace.scan_file, scan_data(workspace, settings.data))
