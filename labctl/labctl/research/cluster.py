"""Run jobs in this process, on Dask workers of this machine, or on a Dask cluster."""

import contextlib
import logging
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from labctl.inputs import check_range
from labctl.progress import Progress
from labctl_data.errors import BadInput, JobFailed

K = TypeVar("K")
T = TypeVar("T")
_CONNECT_S = 10


def _work(job: bytes) -> Any:
    """Jobs travel as bytes, so the scheduler needs none of a user's modules, and each job has its own copy of them."""
    import labctl.cache  # noqa: F401 (keeps compiled code between runs)

    try:
        unpacked = pickle.loads(job)
    except ImportError as error:
        raise JobFailed(f"a worker cannot load the job ({error}); install that module on every worker") from None
    return unpacked()


def check_cluster(scheduler: str | None, workers: int | None) -> None:
    check_range("the number of workers", workers, 0, 256, whole=True)
    if scheduler is not None and workers is not None:
        raise BadInput("a scheduler has its own workers; give a scheduler or a number of workers, not both")
    if scheduler is not None:
        from distributed.comm import get_address_host_port

        try:
            get_address_host_port(scheduler)
        except (ValueError, NotImplementedError):
            raise BadInput(f"the scheduler {scheduler!r} is not an address like tcp://host:8786") from None


@contextlib.contextmanager
def _local_scheduler(workers: int) -> Iterator[str]:
    """The workers start from Dask's command line: `multiprocessing` would run the user's script again in each."""
    from distributed import LocalCluster

    quiet = {
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
        "silence_logs": logging.CRITICAL,
    }
    with LocalCluster(n_workers=0, host="127.0.0.1", **quiet) as cluster, tempfile.TemporaryDirectory() as folder:
        options = (
            f"--nworkers={workers} --nthreads=1 --host=127.0.0.1 --no-dashboard --memory-limit=0 --death-timeout=60"
        )
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, *options.split()]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "DASK_TEMPORARY_DIRECTORY": folder}
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as nanny:
            try:
                try:
                    cluster.wait_for_workers(1, timeout=120)
                except TimeoutError:
                    raise JobFailed("no Dask worker started; run with --workers 0 to do without") from None
                yield cluster.scheduler_address
            finally:
                nanny.terminate()


def _on_dask(address: str, jobs: Mapping[K, Callable[[], T]], keep: Callable[[K, T], None], progress: Progress) -> None:
    from distributed import Client, KilledWorker, as_completed
    from distributed.comm import CommClosedError
    from distributed.protocol.pickle import dumps

    try:
        packed = [dumps(job) for job in jobs.values()]
    except (TypeError, pickle.PicklingError) as error:
        raise BadInput(f"the policy cannot be sent to a worker ({error}); run with --workers 0") from None
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except OSError:
        raise JobFailed(f"no Dask scheduler answers at {address}") from None
    with client:
        if not client.nthreads():
            progress.advance("Waiting for the scheduler to get a worker", 0.0)
        names = dict(zip(client.map(_work, packed, pure=False), jobs, strict=True))
        try:
            for future in as_completed(list(names), loop=client.loop):
                keep(names.pop(future), future.result())
        except (CancelledError, KilledWorker, CommClosedError) as error:
            raise JobFailed(f"the cluster failed ({error}); the same command goes on where this one stopped") from None


def run_jobs(
    jobs: Mapping[K, Callable[[], T]],
    keep: Callable[[K, T], None],
    large: bool,
    scheduler: str | None,
    workers: int | None,
    progress: Progress,
) -> None:
    """`keep` gets each job's name and result as it finishes. By default a `large` set gets a worker for each core."""
    if workers is None and large:
        from dask.system import CPU_COUNT

        workers = CPU_COUNT if min(CPU_COUNT, len(jobs)) > 1 else 0
    if scheduler is not None and jobs:
        _on_dask(scheduler, jobs, keep, progress)
    elif workers and jobs:
        with _local_scheduler(min(int(workers), len(jobs))) as address:
            _on_dask(address, jobs, keep, progress)
    else:
        for name, job in jobs.items():
            keep(name, job())
