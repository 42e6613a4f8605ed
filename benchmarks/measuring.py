"""What the benchmarks share: clocks, memory, new processes, peers and tables."""

import contextlib
import importlib.util
import multiprocessing
import statistics
import threading
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor

import jax
import psutil


def seconds(work):
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def median_seconds(contenders, repeats):
    """By name. They take turns, so that a slow spell of the machine falls on all alike."""
    rounds = [{name: seconds(work) for name, work in contenders.items()} for _ in range(repeats)]
    return {name: statistics.median(each[name] for each in rounds) for name in contenders}


def resident_growth(work):
    """The most bytes that the process grows by. Use a new one, which has no freed memory."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.001):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    return max(sizes) - sizes[0]


def numpy_peak(work):
    """The most bytes that NumPy and Python hold at once. XLA's buffers are not among them."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@contextlib.contextmanager
def compilations():
    """Yields a list that gets the seconds of each XLA compilation."""
    durations = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            durations.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield durations
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *args).result()


def installed(peer):
    """Says so when it is not."""
    if importlib.util.find_spec(peer) is None:
        print(f"{peer} is not installed, and is left out.\n")
        return False
    return True


def judged(value, *, least=None, most=None):
    """A figure, marked if it misses its target."""
    text = f"{value:.0f}" if value >= 20 else f"{value:.2f}"
    missed = value < least if most is None else value > most
    return f"{text}, missed" if missed else text


def header(*cells):
    row(*cells)
    print("|---" * len(cells) + "|")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
