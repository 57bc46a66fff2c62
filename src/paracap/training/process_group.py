"""The processes that train one model together. Each takes a share of every batch, so their number changes no result."""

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

# Set for a team on one machine, which then meets through a file and listens on no port but loopback's.
MEETING_FILE = "PARACAP_MEETING_FILE"

Item = TypeVar("Item")


@dataclass(frozen=True)
class Team:
    """The default is one process alone, for which every method does nothing."""

    rank: int = 0
    size: int = 1
    joined: bool = False

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def share(self) -> slice:
        """This process's items of a list that all have."""
        return slice(self.rank, None, self.size)

    def gather(self, mine: list[Item]) -> list[Item]:
        """The whole list again, from each process's share of it."""
        if not self.joined:
            return mine
        shares: list[Sequence[Item]] = [[] for _ in range(self.size)]
        dist.all_gather_object(shares, mine)
        return [shares[index % self.size][index // self.size] for index in range(sum(map(len, shares)))]

    def average(self, value: Tensor) -> Tensor:
        """The mean of each process's value, without a gradient."""
        value = value.detach()
        if self.joined:
            value = value / self.size
            dist.all_reduce(value)
        return value

    def weight(self, mine: Tensor) -> Tensor | float:
        """What a mean over `mine` must be multiplied by, for the processes' average to be the mean over all theirs."""
        if not self.joined:
            return 1.0
        return len(mine) / self.average(torch.full((), float(len(mine)), device=mine.device))

    def mean(self, mine: Tensor) -> Tensor:
        return self.average(mine.mean() * self.weight(mine))

    def sharing_gradients(self, network: nn.Module, partly_idle: bool) -> nn.Module:
        return DistributedDataParallel(network, find_unused_parameters=partly_idle) if self.joined else network


ALONE = Team()


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def local_rank() -> int:
    return int(os.environ["LOCAL_RANK"]) if under_torchrun() else 0


@contextmanager
def join_team(hardware: Hardware, job: str) -> Iterator[Team]:
    """`job` names the settings and the data, which every process must share."""
    if not under_torchrun():
        yield ALONE
        return
    team = Team(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), joined=True)
    dist.init_process_group(
        # Gloo carries what is on the host, so that machines can compare notes even if one has no usable card.
        "cpu:gloo,cuda:nccl" if hardware.on_card else "gloo",
        init_method=Path(os.environ[MEETING_FILE]).as_uri() if MEETING_FILE in os.environ else "env://",
        rank=team.rank,
        world_size=team.size,
    )
    jobs, kinds = zip(*team.gather([(job, (hardware.device.type, hardware.dtype == torch.float16))]), strict=True)
    if len(set(jobs)) > 1:
        raise ParacapError(
            "The machines do not have the same settings and data.",
            "Copy the first machine's workspace to the others, or bring them level with `git pull` and `dvc pull`.",
        )
    # fp16's gradients are scaled, and could not be averaged with others.
    if len(set(kinds)) > 1:
        raise ParacapError(
            "The team mixes GPUs with processors, or GPUs that have bf16 with ones that lack it.",
            "Hide the odd ones with CUDA_VISIBLE_DEVICES. To mix old and new GPUs, set compute.precision to fp32.",
        )
    yield team
    # Not after an error: it would wait for the others, and torchrun ends them once this process has gone.
    dist.destroy_process_group()
