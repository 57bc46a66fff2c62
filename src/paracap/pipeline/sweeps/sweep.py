"""A grid in a workspace: its trials, which of them are done, and the table of those."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from paracap.core.errors import ParacapError
from paracap.core.escape import CSV_ENCODING
from paracap.core.files import read_json, value_digest, write_text
from paracap.core.items import in_split
from paracap.core.settings.sweep import Grid, read_grid
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items
from paracap.encoders.sources import encoder_source
from paracap.pipeline.inputs import input_digests, provide_rewards
from paracap.pipeline.pins import pinned
from paracap.pipeline.sweeps.trials import Trial, is_done, split_for_trials
from paracap.reporting.sweep_curves import curve_rows, draw_curves
from paracap.reporting.sweep_table import Result, as_csv, tabulate

TABLE = "table.md"


@dataclass(frozen=True)
class Ablation:
    workspace: Workspace
    name: str
    grid: Grid
    assignments: tuple[str, ...]
    trials: list[Trial]
    references: list[tuple[str, ...]]

    @classmethod
    def plan(cls, workspace: Workspace, file: Path, assignments: Sequence[str] = ()) -> Self:
        """Every variant's settings are checked here, before any long work."""
        grid = read_grid(file)
        # Trials are named by their settings, and a model's name alone may stand for other weights tomorrow.
        cells = [
            cell._replace(settings=pinned(workspace, cell.settings, ("features", "model")))
            for cell in grid.cells(workspace.settings(), assignments)
        ]
        for cell in cells:
            provide_rewards(workspace, cell.settings.train)
            encoder_source(cell.settings.features, workspace.root)
        sources = [tuple(input_digests(workspace, cell.settings)) for cell in cells]
        split, trials = split_for_trials(workspace), []
        for cell, source in zip(cells, sources, strict=True):
            at_length = grid.same_length and cell.variant == grid.baseline_variant
            trials.append(Trial(workspace.root, workspace.home, cell, split, grid.split, at_length, source))
        photos = in_split(load_items(trials[0].photos_file), grid.split)
        if len(photos) < 2:
            raise ParacapError(f"The {grid.split} split has fewer than 2 photos.", "Set the grid's split to val.")
        # A trial run with --set must not take the place of the grid's own table.
        name = f"{file.stem}-{value_digest(list(assignments))[:6]}" if assignments else file.stem
        return cls(workspace, name, grid, tuple(assignments), trials, [item.references for item in photos])

    @property
    def folder(self) -> Path:
        return self.workspace.root / "ablations" / self.name

    def part(self, variants: Sequence[str], seeds: Sequence[int]) -> list[Trial]:
        """An empty list leaves nothing out."""
        for kind, asked, known in (("variant", variants, self.grid.variants), ("seed", seeds, self.grid.seeds)):
            if unknown := [it for it in asked if it not in known]:
                raise ParacapError(
                    f"{self.name} has no {kind} {unknown[0]!r}.", f"Choose from: {', '.join(map(repr, known))}."
                )
        variants, seeds = variants or list(self.grid.variants), seeds or self.grid.seeds
        return [trial for trial in self.trials if trial.cell.variant in variants and trial.cell.seed in seeds]

    def write_table(self) -> bool:
        """Of every finished trial, whichever process ran it. Returns False if there is none yet."""
        done = [trial for trial in self.trials if is_done(trial.reports)]
        if not done:
            return False
        by_variant: dict[str, dict[int, Result]] = {variant: {} for variant in self.grid.variants}
        for trial in done:
            by_variant[trial.cell.variant][trial.cell.seed] = read_json(trial.result_file)
        results = {variant: by_seed for variant, by_seed in by_variant.items() if by_seed}
        table, rows = tabulate(results, self.grid.baseline_variant, self.grid.pairs, self.references)
        curves = curve_rows(results)
        hardware = " and ".join(sorted({it["hardware"] for by_seed in results.values() for it in by_seed.values()}))
        markdown = (
            f"{table}{len(done)} of {len(self.trials)} trials, trained on {hardware}, and scored as bundles on "
            f"{len(self.references):,} {self.grid.split} photos.\nA score is the mean ± standard deviation over seeds. "
            "Brackets hold a paired 95% interval, over photos and seeds.\n"
        ) + "".join(f"\n    --set {assignment}" for assignment in self.assignments)
        write_text(self.folder / TABLE, f"{markdown.rstrip()}\n")
        write_text(self.folder / "table.csv", as_csv(rows), CSV_ENCODING)
        write_text(self.folder / "curves.csv", as_csv(curves), CSV_ENCODING)
        draw_curves(curves, self.folder / "curves.png")
        return True
