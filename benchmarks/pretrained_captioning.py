"""Caption with the untuned pretrained policy, against transformers and llama.cpp.

TRANSFORMERS_PYTHON names a Python that has transformers, torch and torchvision. LLAMA_CPP names the folder of its
programs, or several as PATH does. Include one built for this CPU, since conda-forge's uses no AVX. LLAMA_CPP_MODELS
names a folder of the base as its convert_hf_to_gguf.py writes it: model-q8_0.gguf, and the tower in any precisions as
mmproj-*.gguf. Each tower needs clip.vision.preproc_image_size set to 0 by gguf-set-metadata, or it cuts a photo into
tiles.

All get the same threads, prompt and photos, which are one tile already so that none resizes them its own way. All write
equally many tokens greedily. A folder is timed once the model is loaded, and one photo from a cold start, with the
files in the system's cache. Each ratio is to the peer's fastest set-up.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
from itertools import product, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from harness import ROUNDS, data_folder, record
from limits import machine_limits, shares_of_limits
from PIL import Image

from paracap.core.environment import usable_cpus
from paracap.core.images import read_pixels
from paracap.core.settings.presets import preset
from paracap.core.settings.schema import DecodeSettings, FeatureSettings, ModelSettings
from paracap.data.readers import read_source
from paracap.encoders.processor import quiet_transformers
from paracap.export.bundle import export_bundle
from paracap.export.checker import checker_folder
from paracap.export.encoder import export_encoder
from paracap.inference.captioner import SEARCH_BATCH, Captioner, open_encoder
from paracap.inference.checker import Checker
from paracap.inference.inputs import Encoded
from paracap.inference.manifest import MANIFEST, read_manifest, update_manifest
from paracap.metrics.scorer import Scorer
from paracap.policies.base import PolicyConfig
from paracap.policies.base_model import BaseModel
from paracap.policies.pretrained import Pretrained
from paracap.text.vocabulary import Vocabulary
from paracap.training.hardware import cpu_has_bf16

Job = dict[str, Any]

PRESET = preset("pretrained")
MODEL = ModelSettings(**PRESET["model"])
TOKENS = 80  # Stanford's usual length.
COLD_STARTS, CHECKED_PHOTOS = 7, 4
OURS, EXACT = "ours", "transformers float32"
FAR_BEHIND = 1.2  # A set-up that takes this many times as long as its peer's fastest is not run again.


def build_bundle(folder: Path, photos: list[Path]) -> None:
    with TemporaryDirectory() as scratch:
        export_encoder(FeatureSettings(**PRESET["features"]), Path(scratch), photos)
        encoder = open_encoder(Path(scratch))
        regions = encoder.encode(list(map(encoder.read, photos)))
        tokenizer = Pretrained.make_tokenizer(MODEL, Vocabulary([]), [])
        policy = Pretrained(PolicyConfig(MODEL, tokenizer, regions.vectors.shape[2], 0))
        # It takes a step for each of the tokens, even if the last is the end.
        held = DecodeSettings(beam=1, repeat_penalty=0, min_tokens=TOKENS - 1, max_tokens=TOKENS, whole_sentences=False)
        export_bundle(folder, policy, encoder, held, list(map(Encoded, regions.split())))


def set_ups(bundle: Path, base: Path) -> dict[str, Job]:
    found = {OURS: {"contestant": OURS, "python": sys.executable, "bundle": str(bundle)}}
    if python := os.environ.get("TRANSFORMERS_PYTHON"):
        for dtype in ("bfloat16", "float32") if cpu_has_bf16() else ("float32",):
            job = {"contestant": "transformers", "python": python, "base": str(base), "dtype": dtype}
            found[f"transformers {dtype}"] = job
    if programs := os.environ.get("LLAMA_CPP"):
        models = Path(os.environ["LLAMA_CPP_MODELS"])
        for folder, tower in product(programs.split(os.pathsep), sorted(models.glob("mmproj-*.gguf"))):
            files = {"bin": folder, "model": str(models / "model-q8_0.gguf"), "tower": str(tower)}
            job = {"contestant": "llama_cpp", "python": sys.executable, **files}
            found[f"llama_cpp {Path(folder).parent.name} {tower.stem}"] = job
    return found


def run(job: Job) -> dict[str, Any]:
    script = Path(__file__).with_name("contestants") / f"{job['contestant']}_captioning.py"
    done = subprocess.run([job["python"], script, json.dumps(job)], capture_output=True, text=True, check=False)
    return sys.exit(done.stderr) if done.returncode else json.loads(done.stdout)


def race(jobs: dict[str, Job], shared: Job, rounds: int) -> dict[str, dict[str, Any]]:
    """Each set-up's texts, and its seconds a photo in each round. They take turns."""
    results: dict[str, dict[str, Any]] = {}
    for _ in range(rounds):
        for name, job in jobs.items():
            outcome = run(job | shared)
            seconds = results.setdefault(name, {"seconds": [], "texts": outcome["texts"]})["seconds"]
            seconds.append(outcome["seconds"] / len(shared["photos"]))
            print(f"{name}, {len(shared['photos'])} at once: {seconds[-1]:.3f} s a photo")
        bar = {name: FAR_BEHIND * fastest(results, job["contestant"]) for name, job in jobs.items()}
        jobs = {name: job for name, job in jobs.items() if statistics.median(results[name]["seconds"]) < bar[name]}
    return results


def fastest(results: dict[str, dict[str, Any]], prefix: str) -> float:
    return min(statistics.median(it["seconds"]) for name, it in results.items() if name.startswith(prefix))


def quality(texts: list[str], references: list[str], exact: list[str] | None) -> dict[str, float | None]:
    """CIDEr against people's texts, and the likeness to what fp32 writes: ROUGE-L, and the words until they part."""
    found = Scorer([[it] for it in references], ["cider"]).score(texts).overall
    if exact:
        found["rouge_l_to_fp32"] = Scorer([[it] for it in exact], ["rouge_l"]).score(texts).overall["rouge_l"]
        pairs = zip(texts, exact, strict=True)
        found["words_as_fp32"] = statistics.mean(words_alike(a, b) for a, b in pairs)
    return found


def words_alike(text: str, other: str) -> int:
    return sum(1 for _ in takewhile(bool, map(str.__eq__, text.split(), other.split())))


def checked_seconds(bundle: Path, copy: Path, photos: list[Path]) -> float:
    """A photo's, with the default's checker. No peer has one, and how much it writes is up to it."""
    checker = Checker(checker_folder(PRESET["decode"]["checker"]))
    shutil.copytree(bundle, copy)
    for file in checker.files:
        shutil.copy(file, copy)
    checked = {"checker": checker.name, "min_support": PRESET["decode"]["min_support"], "min_tokens": 0}
    update_manifest(copy, read_manifest(bundle).decode.model_copy(update=checked))
    captioner, started = Captioner(copy), perf_counter()
    captioner.caption(photos)
    return (perf_counter() - started) / len(photos)


def stanford(split: str, count: int) -> dict[Path, str]:
    source = read_source(data_folder() / "stanford")
    texts = {
        data_folder() / "stanford/images" / Path(it.image).name: it.text for it in source.records if it.split == split
    }
    return dict([(photo, text) for photo, text in sorted(texts.items()) if photo.exists()][:count])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", type=int, default=SEARCH_BATCH)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--threads", type=int, default=usable_cpus())
    parser.add_argument("--bundle", type=Path, help="Where to keep the bundle, which is exported unless it is there.")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(arguments.threads)
    base, references = BaseModel(MODEL.base), stanford("test", arguments.photos)
    config, template = quiet_transformers().AutoConfig.from_pretrained(base.folder), base.template(MODEL.prompt)
    with TemporaryDirectory() as scratch:
        bundle = arguments.bundle or Path(scratch, "bundle")
        if not (bundle / MANIFEST).exists():
            build_bundle(bundle, list(stanford("val", 4)))
        photos = [Path(scratch, f"{photo.stem}.png") for photo in references]
        for photo, tile in zip(references, photos, strict=True):
            Image.fromarray(read_pixels(photo, config.vision_config.image_size)).save(tile, compress_level=1)
        shared = {"threads": arguments.threads, "tokens": TOKENS, "prompt": MODEL.prompt}
        jobs = set_ups(bundle, base.folder)
        quick_to_start = {name: job for name, job in jobs.items() if job["contestant"] != "transformers"}
        one = race(quick_to_start, shared | {"photos": [str(photos[0])]}, COLD_STARTS)
        # Of each build's towers, the folder gets the one that was fastest there.
        for name in one.keys() - {OURS}:
            if fastest(one, name) > fastest(one, name.rpartition(" ")[0]):
                del jobs[name]
        folder = race(jobs, shared | {"photos": list(map(str, photos))}, arguments.rounds)
        if folder[OURS]["texts"][0] != one[OURS]["texts"][0]:
            sys.exit("The first photo's paragraph in a folder is not the one that it has alone.")
        report(one, folder, list(references.values()))

        limits, prefix = (
            machine_limits(arguments.threads),
            len(template.before + template.after) + template.photo_tokens,
        )
        parts = shares_of_limits(Captioner(bundle), config, photos, prefix, limits)
        checked = checked_seconds(bundle, Path(scratch, "checked"), photos[:CHECKED_PHOTOS])
    figures = {"threads": arguments.threads, "limits": limits, "parts": parts, "checked_seconds": checked}
    print(json.dumps(figures))
    record("pretrained_limits", figures)


def report(one: dict[str, dict[str, Any]], folder: dict[str, dict[str, Any]], references: list[str]) -> None:
    exact = folder[EXACT]["texts"] if EXACT in folder else None
    figures = {
        name: {"folder_seconds": it["seconds"], **quality(it["texts"], references, exact)}
        for name, it in folder.items()
    }
    for name, it in one.items():
        figures.setdefault(name, {})["one_seconds"] = it["seconds"]
    print(json.dumps(figures, indent=1))
    record("pretrained_captioning", figures)
    for peer in ("transformers", "llama_cpp"):
        cases = {
            case: it for case, it in (("folder", folder), ("one", one)) if any(name.startswith(peer) for name in it)
        }
        if times := {case: fastest(it, peer) / fastest(it, OURS) for case, it in cases.items()}:
            print(f"Times as fast as {peer}: {times}")
            record(f"times_{peer}", times)


if __name__ == "__main__":
    main()
