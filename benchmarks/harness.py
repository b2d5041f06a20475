"""Time our code and its baselines in one run."""

import gc
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import psutil
import torch

Work = Callable[[], object]
Row = dict[str, Any]


@contextmanager
def peak_memory(device: torch.device) -> Iterator[list[float]]:
    """Yield a list whose one item ends as the block's peak MB: of the GPU, or resident in this process."""
    peak, done, process = [0.0], threading.Event(), psutil.Process()

    def watch() -> None:
        while not done.wait(0.02):
            with suppress(psutil.Error):
                peak[0] = max(peak[0], process.memory_info().rss / 2**20)

    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()
    resident = max(peak[0], process.memory_info().rss / 2**20)
    peak[0] = torch.cuda.max_memory_allocated(device) / 2**20 if device.type == "cuda" else resident


def measure(work: Work, device: torch.device, repeats: int = 3, warm_up: Work | None = None) -> Row:
    """The median time of `work` after one warm-up call, whose time (start-up, compilation) is kept apart."""

    def timed(call: Work) -> float:
        start = time.perf_counter()
        call()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() - start

    with peak_memory(device) as peak:
        warm_up_seconds = timed(warm_up or work)
        seconds = statistics.median(timed(work) for _ in range(repeats))
    return {"seconds": seconds, "warm_up_seconds": warm_up_seconds, "peak_mb": round(peak[0])}


def compare(name: str, device: torch.device, ours: Row, baselines: Mapping[str, Row], **notes: Any) -> list[Row]:
    """One row per baseline from the results of `measure`; one row with no baseline if there are none."""
    return [
        {"name": name, "device": device.type, "baseline": baseline, **ours, **notes}
        | {f"baseline_{key}": value for key, value in theirs.items()}
        for baseline, theirs in (baselines.items() or [(None, {"seconds": None})])
    ]
