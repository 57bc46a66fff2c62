"""Start a process group with torchrun, and bring back the reason if one of them stops."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from paracap.core.errors import ParacapError, from_os_error
from paracap.core.files import read_json, write_json
from paracap.core.processes import end_with
from paracap.training.hardware import gpu_count
from paracap.training.process_group import RENDEZVOUS_FILE

ERROR_FILE = "PARACAP_ERROR_FILE"


def machines() -> tuple[int, int]:
    """This machine's number and how many there are, from torchrun's own variables."""
    rank, count = os.environ.get("PET_NODE_RANK", "0"), os.environ.get("PET_NNODES", "1")
    if not (rank.isdecimal() and count.isdecimal() and int(rank) < int(count)):
        raise ParacapError(
            f"PET_NODE_RANK is {rank!r} and PET_NNODES is {count!r}.",
            "Set PET_NNODES to the number of machines, and PET_NODE_RANK to this one's, counted from 0.",
        )
    return int(rank), int(count)


def launch(module: str, arguments: Sequence[str], processes: int) -> None:
    """Run `module` in each of this machine's processes. Its main calls `run_worker`."""
    from torch.distributed import DistError
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    if 0 < gpu_count() < processes:
        raise ParacapError(
            f"compute.processes is {processes}, but the number of GPUs here is {gpu_count()}.",
            "Lower it: each process needs a GPU of its own.",
        )
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    with TemporaryDirectory() as scratch:
        error_file, options = Path(scratch, "error.json"), [f"--nproc-per-node={processes}", f"--log-dir={scratch}"]
        environment = {
            "OMP_NUM_THREADS": str(max(torch.get_num_threads() // processes, 1)),
            ERROR_FILE: str(error_file),
        }
        if machines()[1] == 1:
            # By default torchrun, Gloo and NCCL would each listen on the network.
            options += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={scratch}/agent"]
            environment |= {RENDEZVOUS_FILE: f"{scratch}/group", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
            loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
            environment |= {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
        try:
            with _temporary_environment(environment):
                torchrun.run(torchrun.parse_args([*options, "--module", module, *arguments]))
        except SignalException:
            raise KeyboardInterrupt from None
        except DistError as error:
            raise ParacapError(
                f"The machines could not reach each other: {str(error).splitlines()[0]}",
                "Start the stage on each, with the same PET_NNODES, PET_MASTER_ADDR and PET_MASTER_PORT.",
            ) from None
        except ChildFailedError as error:
            if error_file.exists():
                raise ParacapError(**read_json(error_file)) from None
            rank, failure = error.get_first_failure()
            raise ParacapError(
                f"Training process {rank} exited with status {failure.exitcode}.",
                "If no traceback is shown above, it may have run out of memory: lower compute.processes.",
            ) from None


def run_worker(job: Callable[[], None]) -> None:
    """The life of one launched process. Its error is left for `launch`, so that the user reads it once."""
    end_with(os.getppid())  # A killed stage has let go of the workspace's lock, so its processes must not write there.
    try:
        job()
    except (ParacapError, OSError) as caught:
        error = from_os_error(caught) if isinstance(caught, OSError) else caught
        write_json(Path(os.environ[ERROR_FILE]), {"cause": error.cause, "hint": error.hint})
        sys.stderr.flush()
        os._exit(error.exit_code)  # A clean exit would wait for the other ranks.
    except KeyboardInterrupt:
        os._exit(128 + signal.SIGINT)
    except RuntimeError:
        # A process that has lost another rank has nothing to add to that one's reason.
        if Path(os.environ[ERROR_FILE]).exists():
            os._exit(1)
        raise


@contextmanager
def _temporary_environment(environment: Mapping[str, str]) -> Iterator[None]:
    """torchrun hands on this process's environment, and takes over its signals for good."""
    before = os.environ.copy()
    taken = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)]
    handlers = {number: signal.getsignal(number) for number in taken}
    os.environ.update(environment)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
        for number, handler in handlers.items():
            signal.signal(number, handler)
