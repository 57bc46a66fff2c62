"""Install the last commit as a user would, outside the checkout and with no lock file, and use it.

Usage: installs.py UV
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

CHECKOUT = Path(__file__).resolve().parents[1]
MOST_MB = 400
HEAVY = {"dvc", "mlflow", "paracap", "prefect", "torch"}
SMALL = ["features.size=64", "model.width=32", "train.epochs=2"]

FROM_BUNDLE = "import paracap, sys; print(paracap.load(sys.argv[1]).caption(sys.argv[2])[0])"
FROM_MLFLOW = "import mlflow.pyfunc, sys; print(mlflow.pyfunc.load_model(sys.argv[1]).predict([sys.argv[2]])[0])"


def call(folder: Path, *command: str | Path, **variables: str) -> str:
    """With none of the developer's Python paths or servers."""
    theirs = ("PYTHONPATH", "VIRTUAL_ENV", "MLFLOW_", "PREFECT_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(theirs)} | variables
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    require(done.returncode == 0, f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def require(holds: object, otherwise: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {otherwise}")


def install(uv: Path, folder: Path, *requirements: str | Path) -> dict[str, str]:
    """Make an environment. Returns the version of each package in it."""
    call(folder.parent, uv, "venv", "--python", sys.executable, folder)
    call(folder.parent, uv, "pip", "install", "--python", folder, *requirements)
    listed = json.loads(call(folder.parent, uv, "pip", "list", "--python", folder, "--format", "json"))
    return {package["name"]: package["version"] for package in listed}


def train(environment: Path, workspace: Path) -> tuple[Path, str]:
    """Returns a photo, and the champion's paragraph about it."""
    paracap = environment / "bin" / "paracap"
    call(workspace.parent, paracap, "init", workspace.name, *(f"--set={setting}" for setting in SMALL))
    (workspace / "data" / "demo.json").write_text('{"scenes": 150}')
    require("Version 1 of" in call(workspace, paracap, "run"), "the run made no version.")
    call(workspace, paracap, "promote", "1")  # A model this small may not have earned it.
    photo = min((workspace / "artifacts" / "split" / "demo" / "images").iterdir())
    return photo, json.loads(call(workspace, paracap, "caption", "--json", photo))["paragraph"]


def check_bundle(uv: Path, bundle: Path, photo: Path, paragraph: str) -> None:
    folder = bundle.with_name("for the bundle")
    packages = install(uv, folder, "--requirement", bundle / "requirements.txt")
    require(HEAVY.isdisjoint(packages), f"the bundle's requirements bring {HEAVY & set(packages)}.")
    python = folder / "bin" / "python"
    said = call(folder, python, "-c", FROM_BUNDLE, bundle, photo, PYTHONPATH=str(bundle / "source"))
    require(said == paragraph, f"the bundle alone says {said!r}, and not {paragraph!r}.")
    size = sum(file.lstat().st_size for file in folder.rglob("*")) / 1e6
    require(size < MOST_MB, f"the bundle's environment takes {size:.0f} MB.")
    print(f"The bundle captions with {len(packages)} packages, which take {size:.0f} MB.", flush=True)


def check_mlflow_model(uv: Path, model: Path, photo: Path, paragraph: str) -> None:
    for name in ("requirements.txt", "conda.yaml", "python_env.yaml"):
        require("paracap" not in (model / name).read_text(), f"the model's {name} names paracap.")
    folder = model.with_name("for the model")
    packages = install(uv, folder, "--requirement", model / "requirements.txt")
    require({"paracap", "torch"}.isdisjoint(packages), "the model's requirements bring paracap or torch.")
    said = call(folder, folder / "bin" / "python", "-c", FROM_MLFLOW, model, photo, DO_NOT_TRACK="1")
    require(said == paragraph, f"MLflow's model says {said!r}, and not {paragraph!r}.")
    print("MLflow's model captions from its own requirements, without paracap.")


def main() -> None:
    uv = Path(sys.argv[1]).absolute()
    with TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        call(scratch, "git", "clone", CHECKOUT, "clone")
        call(scratch, uv, "build", "--out-dir", "dist", "clone")
        sources = {"wheel": str(next(scratch.glob("dist/*.whl"))), "git": f"git+{(scratch / 'clone').as_uri()}"}
        for kind, source in sources.items():
            packages = install(uv, scratch / kind, source)
            workspace = scratch / f"my café, from {kind}"
            photo, paragraph = train(scratch / kind, workspace)
            chosen = ", ".join(f"{package} {packages[package]}" for package in sorted(HEAVY))
            print(f"From {kind}, init, run and caption work, with {chosen}.", flush=True)
            shutil.rmtree(scratch / kind)
        check_bundle(uv, shutil.copytree(workspace / "artifacts" / "bundle", scratch / "bundle"), photo, paragraph)
        model = next(workspace.glob("mlartifacts/**/MLmodel")).parent
        check_mlflow_model(uv, shutil.copytree(model, scratch / "model"), photo, paragraph)


if __name__ == "__main__":
    main()
