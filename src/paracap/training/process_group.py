"""The processes that train one model together. Each takes a shard of every batch, so their number changes no result."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from paracap.core.errors import ParacapError
from paracap.training.hardware import Hardware

# Set for a group on one machine, which then has its rendezvous in a file and listens only on loopback.
RENDEZVOUS_FILE = "PARACAP_RENDEZVOUS_FILE"

T = TypeVar("T")


@dataclass(frozen=True)
class ProcessGroup:
    """The default is one process alone, for which every method does nothing."""

    rank: int = 0
    size: int = 1
    distributed: bool = False

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def shard(self) -> slice:
        """This process's items of a list that all have."""
        return slice(self.rank, None, self.size)

    def gather(self, mine: list[T]) -> list[T]:
        """The whole list again, from each process's shard of it."""
        if not self.distributed:
            return mine
        shards: list[Sequence[T]] = [[] for _ in range(self.size)]
        dist.all_gather_object(shards, mine)
        return [shards[index % self.size][index // self.size] for index in range(sum(map(len, shards)))]

    def average(self, value: Tensor) -> Tensor:
        """The mean of each process's value, without a gradient."""
        value = value.detach()
        if self.distributed:
            value = value / self.size
            dist.all_reduce(value)
        return value

    def weight(self, mine: Tensor) -> Tensor | float:
        """What a mean over `mine` must be multiplied by, for the processes' average to be the mean over all theirs."""
        if not self.distributed:
            return 1.0
        return len(mine) / self.average(torch.full((), float(len(mine)), device=mine.device))

    def mean(self, mine: Tensor) -> Tensor:
        return self.average(mine.mean() * self.weight(mine))

    def wrap(self, network: nn.Module, has_unused: bool) -> nn.Module:
        return DistributedDataParallel(network, find_unused_parameters=has_unused) if self.distributed else network


SINGLE_PROCESS = ProcessGroup()


def _under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def local_rank() -> int:
    return int(os.environ["LOCAL_RANK"]) if _under_torchrun() else 0


@contextmanager
def join_group(hardware: Hardware, job: str) -> Iterator[ProcessGroup]:
    """`job` names the settings, the data and the code, which every process must share."""
    if not _under_torchrun():
        yield SINGLE_PROCESS
        return
    group = ProcessGroup(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), distributed=True)
    dist.init_process_group(
        # Gloo carries what is on the host, so that the checks below run even if a machine has no usable GPU.
        "cpu:gloo,cuda:nccl" if hardware.on_gpu else "gloo",
        init_method=Path(os.environ[RENDEZVOUS_FILE]).as_uri() if RENDEZVOUS_FILE in os.environ else "env://",
        rank=group.rank,
        world_size=group.size,
    )
    jobs, kinds = zip(*group.gather([(job, (hardware.device.type, hardware.dtype == torch.float16))]), strict=True)
    if len(set(jobs)) > 1:
        raise ParacapError(
            "The machines do not have the same settings and data, or the same code.",
            "Give each the same paracap, and the first machine's workspace: by a copy, or `git pull` and `dvc pull`.",
        )
    # fp16's gradients are scaled, and could not be averaged with others.
    if len(set(kinds)) > 1:
        raise ParacapError(
            "The processes mix GPUs with CPUs, or GPUs that have bf16 with ones that lack it.",
            "Hide the odd ones with CUDA_VISIBLE_DEVICES. To mix old and new GPUs, set compute.precision to fp32.",
        )
    yield group
    # Not after an error: it would wait for the others, and torchrun ends them once this process has gone.
    dist.destroy_process_group()
