"""How `evaluate` scales: time and peak memory with the number of chips, and speed with the number of workers.

    python benchmarks/evaluation.py [chips|workers]

Each process is held to one core, so this needs Linux and two idle cores. The workers are started and warmed up
before the clock, as on a cluster.
"""

import os
import resource
import subprocess
import sys
import time

import labctl

OPTIONS = {"train_on": "jackal", "test_on": "jackal", "duration_ns": 100, "grape_chips": 0, "quiet": True}
CORES = sorted(os.sched_getaffinity(0))


def on_core(core, *command):
    return ["taskset", "-c", str(core), sys.executable, *command]


def one_size(chips):
    labctl.evaluate(**OPTIONS, chips=1, workers=0)
    began_s, began_cpu_s = time.perf_counter(), time.process_time()
    labctl.evaluate(**OPTIONS, chips=chips, workers=0)
    wall_s, cpu_s = time.perf_counter() - began_s, time.process_time() - began_cpu_s
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{chips:6} chips: {wall_s:5.1f} s, {1e3 * cpu_s / chips:.2f} ms of processor time each, peak {peak_mb:.0f} MB"
    )


def by_chips():
    for chips in (1000, 3000, 10_000):
        subprocess.run(on_core(CORES[0], __file__, str(chips)), check=True)


def by_workers(chips=30_000):
    from distributed import LocalCluster

    workers, times_s, rows = [], [], []
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        address, options = (
            cluster.scheduler_address,
            ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"],
        )
        try:
            for core in CORES[:2]:
                command = on_core(core, "-m", "distributed.cli.dask_worker", address, *options)
                workers.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))
                cluster.wait_for_workers(len(workers))
                labctl.evaluate(**OPTIONS, chips=1000, scheduler=address)
                began_s = time.perf_counter()
                rows.append(labctl.evaluate(**OPTIONS, chips=chips, scheduler=address).rows)
                times_s.append(time.perf_counter() - began_s)
                print(f"{len(workers)} worker(s), {chips} chips: {times_s[-1]:.1f} s", flush=True)
        finally:
            for worker in workers:
                worker.terminate()
                worker.wait()
    print(f"speed-up {times_s[0] / times_s[1]:.2f}, same results: {rows[0] == rows[1]}, load {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    for word in sys.argv[1:] or ("chips", "workers"):
        one_size(int(word)) if word.isdigit() else {"chips": by_chips, "workers": by_workers}[word]()
