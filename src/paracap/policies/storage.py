"""Make a policy by name, and keep one in a folder."""

from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from safetensors.torch import load_file, save

from paracap.core.files import read_json, write_json
from paracap.core.settings.schema import ModelSettings, policy_names
from paracap.policies.base import Policy, Shape

# Those that any sizes suit, and that need no download.
POLICIES = [name for name in policy_names() if name != "pretrained"]

WEIGHTS = "weights.safetensors"
CONFIG = "policy.json"


def new_policy(settings: ModelSettings, shape: Shape) -> Policy:
    module = import_module(f"paracap.policies.{settings.policy}")
    classes = [it for it in vars(module).values() if isinstance(it, type) and it.__module__ == module.__name__]
    (policy,) = (it for it in classes if issubclass(it, Policy))
    return policy(settings, shape)


def save_policy(policy: Policy, folder: Path) -> None:
    write_json(folder / CONFIG, {"settings": policy.settings.model_dump(), "shape": asdict(policy.shape)})
    (folder / WEIGHTS).write_bytes(save({name: tensor.cpu() for name, tensor in policy.state_dict().items()}))


def load_policy(folder: Path) -> Policy:
    config = read_json(folder / CONFIG)
    policy = new_policy(ModelSettings(**config["settings"]), Shape(**config["shape"]))
    policy.load_state_dict(load_file(folder / WEIGHTS))
    return policy.eval()
