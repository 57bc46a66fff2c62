"""What `paracap run` ends with: the scores, a few paragraphs, and what to type next."""

import os
import shlex
import shutil
import sysconfig
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

from paracap.cli.tables import columns
from paracap.core.escape import for_terminal
from paracap.core.files import read_json, read_json_lines
from paracap.metrics.names import DEMO_LABELS, HEADLINE, format_score, label, shown
from paracap.reporting.truth import score_notes

if TYPE_CHECKING:
    from paracap.core.workspace import Workspace

# By rank, and not picked for looking good.
EXAMPLES = {"high": 0.9, "median": 0.5, "low": 0.1}
BASELINES = {"untuned": "untuned", "wrong_image": "wrong photo"}


def print_summary(workspace: "Workspace", here: Path) -> None:
    from paracap.evaluation.reports import DETAILS, METRICS, PREDICTIONS
    from paracap.inference.manifest import read_encoder_info
    from paracap.registry.versions import CHAMPION, open_registry

    with open_registry(workspace) as registry:
        version, champion = registry.current(), registry.with_alias(CHAMPION)
    if version is None:
        print("The model is not registered, because dvc.yaml freezes that stage. Its scores are in reports/.")
        return
    metrics, details = read_json(workspace.reports / METRICS), read_json(workspace.reports / DETAILS)
    ranked = sorted(read_json_lines(workspace.reports / PREDICTIONS / "val.jsonl"), key=lambda row: row["cider"])
    examples = {level: ranked[int(rank * len(ranked))] for level, rank in EXAMPLES.items()}

    role = f"the {' and '.join(version.aliases)}" if version.aliases else "registered, with no alias"
    print(f"\nVersion {version.version} of {registry.name} is {role}.\n")
    if version.verdict:
        print(_wrapped(f"Gate: {version.verdict}. ", version.reason or ""), end="\n\n")
    if champion is None:
        print(_wrapped("", f"There is no champion, so nothing is served. {version.how_to_use}"), end="\n\n")
    print(_score_table(metrics, details))
    last = list(metrics)[-1]
    for line in [*score_notes(metrics[last], details[last]), *truth_lines(details)]:
        print(_wrapped("", line))
    for level, row in examples.items():
        print(f"\n{for_terminal(row['image'])}, from val, with a {level} CIDEr")
        print(_wrapped("Model:     ", row["paragraph"]))
        print(_wrapped("Reference: ", row["references"][0]))

    paracap, photo = program("paracap", here), _short(workspace.photo_folder() / examples["median"]["image"], here)
    what = "a photo"
    if not read_encoder_info(workspace.encoder).takes_photos:
        what, photo = "features", "FILE.npz"
    which = "" if CHAMPION in version.aliases else f" --model {version.version}"
    steps = [
        (f"Caption {what}", f"{paracap} caption {photo}{which}"),
        ("See the report", f"{paracap} report"),
        ("List the versions", f"{paracap} models"),
    ]
    if champion is None or (version.verdict == "passed" and CHAMPION not in version.aliases):
        steps.append(("Make it the champion", f"{paracap} promote {version.version}"))
    steps.append(("See runs, retrain nightly", f"{paracap} up"))
    if workspace.demo_scenes.exists():
        steps.append(("Use your own photos", f"{paracap} init ../my-model --data PATH"))
    print(f"\nNext:\n{columns(steps, indent='  ')}")


def program(name: str, here: Path) -> str:
    """What to type in `here` to run one of this environment's programs, whether or not it is activated."""
    ours = Path(sysconfig.get_path("scripts")) / name
    found = shutil.which(name)
    return name if not ours.exists() or (found and ours.samefile(found)) else _short(ours, here)


def _short(path: Path, here: Path) -> str:
    return shlex.quote(os.fspath(path.relative_to(here) if path.is_relative_to(here) else path))


def _score_table(metrics: dict[str, Any], details: dict[str, Any]) -> str:
    last = list(metrics)[-1]
    baselines = {f"{last}, {words}": metrics[last][key] for key, words in BASELINES.items() if key in metrics[last]}
    rows = [["", *(f"{split}, {details[split]['photos']:,} photos" for split in metrics), *baselines]]
    for key in shown(metrics[last], [*HEADLINE, *DEMO_LABELS]):
        cells = [format_score(key, metrics[split][key], details[split]["intervals"].get(key)) for split in metrics]
        rows.append([label(key), *cells, *(format_score(key, scores[key]) for scores in baselines.values())])
    return f"{columns(rows, indent='  ')}\n  In brackets: 95% intervals. Every score is in reports/metrics.json."


def truth_lines(details: dict[str, Any]) -> list[str]:
    """How true to their photos the last split's paragraphs are. An older report has none of this."""
    split, last = list(details.items())[-1]
    lines, retrieval = [], last.get("retrieval", {})
    if "not_measured" in retrieval:
        lines.append(f"Whether paragraphs pick out their photos was not measured. {retrieval['not_measured']}")
    elif retrieval:
        own, references, chance = (retrieval[key]["recall_at_1"] for key in ("paragraphs", "references", "chance"))
        low, high = retrieval["paragraphs"]["intervals"]["recall_at_1"]
        lines.append(
            f"Of {retrieval['photos']:,} {split} photos, a paragraph picks out its own {own:.1f} ({low:.1f} to"
            f" {high:.1f}) times in 100, a reference {references:.1f}, and chance {chance:.1f}. The retrieval model is"
            f" {retrieval['judge'].partition('@')[0]}"
            + ("." if retrieval["independent"] else ", the model's own encoder, so it is not independent.")
        )
    if share := last.get("unsupported", {}).get("paragraphs"):
        lines.append(f"{share:.1%} of the {split} paragraphs state a number or a name that their references do not.")
    return lines


def _wrapped(prefix: str, text: str) -> str:
    width = max(min(shutil.get_terminal_size((100, 24)).columns, 120), 40)
    # A data set's control characters are not for the terminal to obey.
    printable = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    return textwrap.fill(
        printable,
        width,
        break_on_hyphens=False,
        initial_indent=f"  {prefix}",
        subsequent_indent=" " * (len(prefix) + 2),
    )
