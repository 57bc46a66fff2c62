"""`paracap setup-detectron2`."""

import shutil
import subprocess
import sys
from typing import Annotated

import typer

from paracap.core.errors import ParacapError

# detectron2's model zoo imports pkg_resources, which setuptools 82 dropped.
PACKAGES = ("python=3.12", "setuptools<82", "safetensors")
PROBE = "import detectron2.model_zoo, detectron2.modeling, safetensors.torch, torch; print(torch.version.cuda or '')"


def setup_detectron2(
    gpu: Annotated[bool, typer.Option("--gpu", help="Take the build for CUDA.")] = False,
) -> None:
    """Install detectron2 from conda-forge, in an environment of its own (2 GB).

    It needs micromamba. PARACAP_DETECTRON2 names another folder than ~/.local/share/paracap/detectron2.
    """
    from paracap.inference.detectron2 import ENVIRONMENT, environment_folder

    folder = environment_folder()
    if _is_ready(gpu):
        print(f"detectron2 is already in {folder}.")
        return
    # micromamba would replace an environment that is there, which may be the user's own.
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
        raise ParacapError(
            f"{folder} is in use, and holds no working detectron2{' for CUDA' if gpu else ''}.",
            f"Delete it, or set {ENVIRONMENT} to a new folder.",
        )
    if not (micromamba := shutil.which("micromamba")):
        raise ParacapError(
            "detectron2 comes from conda-forge, and micromamba, which installs it, is not on PATH.",
            "Install micromamba (https://mamba.readthedocs.io), and run this again.",
        )
    command = [micromamba, "create", "--yes", "--prefix", str(folder), "--override-channels", "-c", "conda-forge"]
    build = f"detectron2=0.6={'cuda' if gpu else 'cpu'}*"
    if subprocess.run([*command, build, *PACKAGES], stdout=sys.stderr, check=False).returncode or not _is_ready(gpu):
        raise ParacapError(
            f"micromamba could not set up a working {build} in {folder}.",
            "Its output is above. Check the network and the free space, and that conda-forge builds for this machine.",
        )
    print(f"detectron2 is now in {folder}.")


def _is_ready(gpu: bool) -> bool:
    from paracap.inference.detectron2 import python_command

    try:
        done = subprocess.run([*python_command("detectron2"), "-c", PROBE], capture_output=True, check=False)
    except ParacapError:
        return False
    return done.returncode == 0 and (bool(done.stdout.strip()) or not gpu)
