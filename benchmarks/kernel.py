"""The gradient of a 100 ns gate: labctl beside qiskit-dynamics' solvers, each just accurate enough.

Accurate means that the error and its gradient are both within 1 % of a much finer solution. qiskit-dynamics
gets the states with up to four excitations, which is the smallest basis that is accurate.

    python benchmarks/kernel.py [--no-peer]
"""

import argparse
import functools
import itertools
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np

from labctl_models import JACKAL, gate_error
from labctl_models.fidelity import TARGETS, free_z_error
from labctl_models.qiskit_solver import operators, signals

SAMPLES, RING = 100, 5
FLUX = np.pad(0.08 + 0.04 * np.cos(np.arange(SAMPLES - 3)) + np.random.default_rng(0).normal(0, 0.005, 97), (0, 3))


def seconds(function, argument):
    """The median time of a compiled call."""
    jax.block_until_ready(function(argument))
    times = []
    while len(times) < 3 or sum(times) < 1:
        start = time.perf_counter()
        jax.block_until_ready(function(argument))
        times.append(time.perf_counter() - start)
    return np.median(times)


def peer(method, frame, **options):
    from qiskit_dynamics import Signal, Solver

    lowering, fixed, controls = operators(JACKAL)
    kept = np.flatnonzero(sum(np.diag(a.T @ a) for a in lowering) < 4.5)
    fixed, *controls = (matrix[np.ix_(kept, kept)] for matrix in (fixed, *controls))
    at_idle = np.array(signals(JACKAL, 0.0))
    idle = fixed + np.tensordot(at_idle, controls, 1)
    energies, vectors = np.linalg.eigh(idle)
    nearest = np.abs(vectors[np.searchsorted(kept, [0, 3, 9, 12])]).argmax(1)
    basis, frame = vectors[:, nearest] + 0j, {"idle": idle, "lab": None}[frame]
    solver = Solver(static_hamiltonian=idle, hamiltonian_operators=controls, rotating_frame=frame, array_library="jax")
    turn_ns = SAMPLES if frame is not None else -RING  # to the laboratory frame, without the idle after the window

    def error(flux):
        held, decay = jnp.pad(flux, (0, RING + 1)), np.exp(-1 / JACKAL.filter_tau_ns)
        left = jnp.convolve(jnp.diff(held, prepend=0.0), decay ** np.arange(16))

        def envelope(which, t):
            k = jnp.floor(t).astype(int)
            return signals(JACKAL, held[k] - left[k] * decay ** (t - k))[which] - at_idle[which]

        played = [Signal(functools.partial(envelope, which)) for which in (0, 1)]
        solve = functools.partial(solver.solve, [0.0, SAMPLES + RING], signals=played, method=method, **options)
        end = solve(np.eye(len(idle)) + 0j).y[-1] @ basis if "parallel" in method else solve(basis).y[-1]
        matrix = np.exp(-1j * energies[nearest] * turn_ns)[:, None] * (basis.T @ end)
        return free_z_error(matrix, TARGETS["sqrt_iswap"])

    return jax.jit(jax.value_and_grad(error))


def miss(function, exact):
    value, gradient = function(FLUX)
    return max(abs(value / exact[0] - 1), np.linalg.norm(gradient - exact[1]) / np.linalg.norm(exact[1]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-peer", action="store_true", help="time labctl alone")
    warnings.simplefilter("ignore")
    ours = jax.value_and_grad(functools.partial(gate_error, JACKAL))
    own_s = seconds(jax.jit(ours), FLUX)
    print(f"{jax.devices()[0].device_kind}: labctl {1e3 * own_s:.3f} ms")
    batch = FLUX * np.linspace(0.9, 1, 1024)[:, None]
    print(f"labctl, vmap over {len(batch)}: {1e3 * seconds(jax.jit(jax.vmap(ours)), batch) / len(batch):.4f} ms each")
    if parser.parse_args().no_peer:
        return
    exact = peer("jax_RK4", "idle", max_dt=1 / 400)(FLUX)
    print(f"labctl is off by {miss(jax.jit(ours), exact):.2%}")
    steps = [{"max_dt": 1 / n} for n in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)]
    ladders = {
        ("jax_RK4", "idle"): steps[-4:],
        ("jax_RK4_parallel", "idle"): steps[-3:],
        ("jax_expm", "lab"): [step | {"magnus_order": 2} for step in steps],
        ("jax_expm_parallel", "lab"): [step | {"magnus_order": 2} for step in steps],
        ("jax_odeint", "idle"): [{"rtol": 10.0**-k, "atol": 10.0**-k} for k in range(4, 9)],
    }
    for (method, frame), ladder in ladders.items():
        tried = ((options, peer(method, frame, **options)) for options in ladder)
        for options, function in itertools.islice((t for t in tried if miss(t[1], exact) < 0.01), 1):
            peer_s = seconds(function, FLUX)
            about = f"{method}, {frame} frame, {options}, off by {miss(function, exact):.2%}"
            print(f"{about}: {1e3 * peer_s:.1f} ms, {peer_s / own_s:.0f} times as long", flush=True)


if __name__ == "__main__":
    main()
