"""Kill the demo at seeded, random moments, and compare what it ends with to a run that was left alone.

To save time the kills are chained: each falls in the run that recovers from the one before.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from itertools import count, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from paracap.core.files import file_digest, write_json
from paracap.core.processes import is_alive
from paracap.core.workspace import Workspace
from paracap.pipeline.stages import STAGES
from paracap.registry.report import REPORT
from paracap.registry.versions import open_registry

PHASES = ["init", "start", *STAGES]
# `kill -9` of everything, as a container's stop does; of the command alone; and of the stage alone, as for memory.
VICTIMS = ["all", "command", "stage"]
CTRL_C = "Ctrl-C"


class Command:
    """`paracap`, and when each of its phases began."""

    def __init__(self, folder: Path, *arguments: str) -> None:
        self.began = {"init" if arguments[0] == "init" else "start": time.monotonic()}
        self.said: list[str] = []
        self.process = psutil.Popen(
            [sys.executable, "-m", "paracap", *arguments],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        for line in self.process.stderr:
            self.said.append(line)
            if line.strip("[]\n") in STAGES:
                self.began[line.strip("[]\n")] = time.monotonic()

    def finish(self) -> dict[str, float]:
        """The seconds that each phase took."""
        self.require(self.process.wait() == 0, "it failed")
        ends = pairwise([*self.began.values(), time.monotonic()])
        return {phase: end - start for phase, (start, end) in zip(self.began, ends, strict=True)}

    def stop(self, phase: str, seconds: float, victim: str) -> bool:
        """Returns False if the command ended first."""
        while time.monotonic() < self.began.get(phase, float("inf")) + seconds:
            if self.process.poll() is not None:
                self.finish()
                return False
            time.sleep(0.005)
        family = [self.process, *self.process.children(recursive=True)]
        stages = [process for process in family if _is_stage(process)]
        if victim == CTRL_C:
            os.killpg(self.process.pid, signal.SIGINT)
        else:
            victim = "command" if victim == "stage" and not stages else victim
            for process in {"all": family, "command": family[:1], "stage": stages}[victim]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        where = list(self.began)[-1]
        print(f"  {victim:8} {time.monotonic() - self.began[where]:5.1f} s into {where}", flush=True)
        status = self.process.wait(timeout=120)
        for _ in range(300):
            if not any(is_alive(process.pid) for process in family):
                return bool(status)
            time.sleep(0.1)
        self.require(False, "a process outlived it")
        return True

    def require(self, holds: bool, otherwise: str) -> None:
        if not holds:
            self._reader.join(5)
            sys.exit(f"{''.join(self.said)}\nFAILED: {otherwise}.")


def _is_stage(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return "stage" in process.cmdline()
    return False


def set_scenes(root: Path, scenes: int | None) -> None:
    if scenes:
        write_json(root / "data" / "demo.json", {"scenes": scenes})


def outcome(root: Path) -> dict[str, object]:
    workspace = Workspace(root, root)
    with open_registry(workspace) as registry:
        client = registry.client
        runs = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
        training = [run.info for run in runs if "paracap.fingerprint" in run.data.tags]
        files = [*workspace.model.rglob("*"), *workspace.bundle.rglob("*"), *workspace.reports.rglob("*")]
        files = [file for file in files if file.name != REPORT]  # It names the model, and each folder has its own.
        return {
            "files": {str(file.relative_to(root)): file_digest(file) for file in files if file.is_file()},
            "versions": [(it.aliases, it.bundle) for it in registry.versions()],
            "training runs": [
                (run.status, sorted(point.step for point in client.get_metric_history(run.run_id, "loss")))
                for run in training
            ],
            "runs still running": sum(run.info.status == "RUNNING" for run in runs),
            "stray files": [*root.rglob(".*.draft"), *root.rglob(".*.tmp"), *workspace.state.glob("checkpoints/*")],
        }


def interrupted_run(root: Path, stops: list[tuple[str, float, str]], scenes: int | None) -> list[str]:
    """Make a workspace and run it to its end through these stops. Returns the victims of those that landed."""
    landed = []
    for phase, seconds, victim in stops:
        if phase == "init" and Command(root.parent, "init", root.name).stop(phase, seconds, victim):
            landed.append(victim)
        if _is_made(root):
            break
    if not _is_made(root):
        Command(root.parent, "init", root.name).finish()
    set_scenes(root, scenes)
    for phase, seconds, victim in stops:
        if phase != "init":
            if not Command(root, "run").stop(phase, seconds, victim):
                break
            landed.append(victim)
    Command(root, "run").finish()
    return landed


def _is_made(root: Path) -> bool:
    workspace = Workspace(root, root)
    return workspace.dvc_file.exists() and not workspace.unfinished_mark.exists()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scenes", type=int, help="a smaller demo than the real one")
    options = parser.parse_args()
    rng, kills, interrupts = random.Random(options.seed), 0, 0
    # A job in the background ignores Ctrl-C, and would pass that on.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with TemporaryDirectory() as scratch:
        alone = Path(scratch, "alone").resolve()
        lengths = Command(alone.parent, "init", alone.name).finish()
        set_scenes(alone, options.scenes)
        lengths |= Command(alone, "run").finish()
        expected = outcome(alone)
        print("Left alone:", ", ".join(f"{phase} {seconds:.1f} s" for phase, seconds in lengths.items()), flush=True)
        for number in count(1):
            print(f"Workspace {number}", flush=True)
            # Every phase once and some again. Those that take longer are the likelier to come again.
            phases = [*PHASES, *rng.choices(list(lengths), list(lengths.values()), k=3)][-(options.kills - kills) :]
            plan = [(it, rng.choice(VICTIMS)) for it in phases] + [(it, CTRL_C) for it in rng.sample(PHASES, 3)]
            stops = [(phase, rng.uniform(0, lengths[phase]), victim) for phase, victim in plan]
            root = alone.with_name(f"killed café {number}")
            landed = interrupted_run(root, sorted(stops, key=lambda it: list(lengths).index(it[0])), options.scenes)
            kills, interrupts = kills + len(landed) - landed.count(CTRL_C), interrupts + landed.count(CTRL_C)
            for key, found in outcome(root).items():
                if found != expected[key]:
                    sys.exit(f"FAILED: {key} are {found}, and not {expected[key]}.")
            if kills >= options.kills:
                break
    print(f"After {kills} kills and {interrupts} Ctrl-Cs, each workspace holds the same model, bundle and scores.")


if __name__ == "__main__":
    main()
