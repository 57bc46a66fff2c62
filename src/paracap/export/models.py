"""Open the checkers that metrics look with. Each is fetched and exported only once it is asked about a sentence."""

from paracap.core.settings.schema import Settings
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items
from paracap.encoders.cache import FeatureCache
from paracap.encoders.sources import local_folder
from paracap.encoders.support import CachedChecker
from paracap.export.checker import checker_folder
from paracap.inference.checker import Checker
from paracap.metrics.base import Models
from paracap.text.fact_learning import learn_facts


def open_checker(model: str, setting: str, cache: FeatureCache) -> CachedChecker:
    return CachedChecker(lambda: Checker(checker_folder(model, setting)), cache)


def measuring_checker(workspace: Workspace, settings: Settings) -> CachedChecker | None:
    return _named(workspace, settings.evaluate.checker, "evaluate.checker")


def open_models(workspace: Workspace, settings: Settings) -> Models:
    checkers = measuring_checker(workspace, settings), _named(workspace, settings.decode.checker, "decode.checker")
    return Models(*checkers, facts=learn_facts(load_items(workspace.photos_file)))


def _named(workspace: Workspace, model: str | None, setting: str) -> CachedChecker | None:
    if model is None:
        return None
    found = str(local_folder(model, workspace.root) or model)
    return open_checker(found, setting, FeatureCache.of(workspace))
