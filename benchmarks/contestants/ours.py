"""paracap as users run it: the train stage's own step, and a bundle's decoder on ONNX Runtime."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from contestants.workload import MAX_TOKENS, REPEAT_PENALTY, Job, Workload
from paracap.core.settings.schema import DecodeSettings, TrainSettings
from paracap.export.decoder import export_decoder
from paracap.inference.onnx_backend import Decoder
from paracap.inference.search import search
from paracap.text.vocabulary import Vocabulary
from paracap.training.fast.engines import fastest_engine
from paracap.training.loop import make_repeatable
from paracap.training.recipes import phase_of
from paracap.training.trainer import Trainer


def imitation(work: Workload) -> Job:
    return _training(work, TrainSettings(objective="xe", learning_rate=5e-4))


def self_critical(work: Workload) -> Job:
    settings = TrainSettings(objective="scst", warm_up_epochs=0, samples=1, temperature=1.0, reward={"cider": 1.0})
    return _training(work, settings)


def greedy(work: Workload) -> Job:
    return _decoding(work, beam=1)


def beam(work: Workload) -> Job:
    return _decoding(work, beam=2)


def _training(work: Workload, settings: TrainSettings) -> Job:
    settings = settings.model_copy(update={"batch_size": work.batch_size, "max_tokens": MAX_TOKENS})
    make_repeatable(0, work.hardware)
    trainer, phase = Trainer(fastest_engine(work.policy(), work.hardware), work.corpus, settings), phase_of(0, settings)

    def job() -> Iterator[None]:
        written = []
        for batch in trainer.batches.shuffled(0):
            written.append(trainer.step(batch, phase).get("sample_tokens"))
            yield None
        if phase.reinforces:
            mean = sum(float(it) for it in written if it is not None) / len(written)
            assert abs(mean - 1 - work.lengths.float().mean()) < 0.01, "the samples were not of the given lengths"

    return job


def _decoding(work: Workload, beam: int) -> Job:
    with TemporaryDirectory() as folder:
        export_decoder(work.policy(), Path(folder))
        decoder = Decoder(Path(folder))
    settings = DecodeSettings(beam=beam, repeat_penalty=REPEAT_PENALTY, max_tokens=MAX_TOKENS)

    def job() -> Iterator[None]:
        for batch in work.batches:
            backend = decoder.begin(work.corpus.regions.take(batch).named())
            found = search(backend, work.batch_size, settings, Vocabulary.special)
            work.check_lengths(batch, [len(candidates[0].tokens) for candidates in found])
            yield None

    return job
