"""`paracap gpu-check`."""

from itertools import chain

import typer


def gpu_check() -> None:
    """Check that training and captioning on this machine's GPU agree with the CPU.

    The exit status is 1 if anything disagrees or cannot run there, and 2 if there is no GPU.
    """
    from paracap.pipeline.gpu_check import check_captioning, check_training, require_gpu

    gpu, all_agree = require_gpu(), True
    print(f"{gpu}. Each number is the largest difference from plain PyTorch on the CPU, relative to its size.")
    for job, agrees, detail in chain(check_training(gpu), check_captioning("cuda")):
        print(f"{'ok' if agrees else 'FAILED':8}{job:30}{detail}", flush=True)
        all_agree &= agrees
    if not all_agree:
        raise typer.Exit(1)
