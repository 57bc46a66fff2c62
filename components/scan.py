"""Hash the data that DVC does not reach. It runs every time, so that even a bare `dvc repro` sees a new link.

It also has DVC track the reviews.
"""

from paracap.core.files import write_json
from paracap.core.settings.schema import Settings
from paracap.core.workspace import Workspace
from paracap.pipeline.inputs import has_reviews, scan_data


def run(workspace: Workspace, settings: Settings) -> None:
    if has_reviews(workspace):
        from paracap.pipeline.reviews import track_reviews  # It loads DVC, which takes a second.

        track_reviews(workspace)
    write_json(workspace.scan_file, scan_data(workspace, settings.data))
