import functools

import jax
import numpy as np
import pytest
from scipy import optimize

from labctl_models import JACKAL, RWA, SIMPLIFIED, gate_error, gate_errors
from labctl_models.fidelity import TARGETS, free_z_error, infidelity, with_z
from labctl_models.hamiltonian import frequencies
from labctl_models.response import prepare, respond_alone

FLUX = np.random.default_rng(0).uniform(-0.15, 0.15, 24)


def test_the_design_chip_has_its_known_frequencies_and_static_zz():
    found = jax.jit(frequencies)(JACKAL)
    assert found.dressed_q1_ghz == pytest.approx(4.1553661, abs=2e-7)
    assert found.dressed_q2_ghz == pytest.approx(3.9959116, abs=2e-7)
    assert found.zz_ghz == pytest.approx(34e-6, abs=5e-7)


def test_a_resonant_coupler_swaps_with_a_qubit_as_the_closed_form_says():
    chip = SIMPLIFIED.replace(g2_ghz=0.0, coupler_idle_ghz=4.16)
    matrix = respond_alone(prepare(chip, bare=True), np.zeros(5)).matrix
    assert abs(matrix[2, 2]) == pytest.approx(abs(np.cos(2 * np.pi * chip.g1_ghz * 5)), abs=1e-8)


def test_idle_decoherence_of_uncoupled_qubits_matches_the_closed_form():
    chip = SIMPLIFIED.replace(g1_ghz=0.0, g2_ghz=0.0)
    per_us = sum(1 / t1 + 2 / t2 for t1, t2 in ((60, 103), (30, 16))) / 5
    assert respond_alone(prepare(chip), np.zeros(50)).decoherence == pytest.approx(0.05 * per_us)


@pytest.mark.parametrize("chip", [JACKAL, RWA, JACKAL.replace(levels=4, tail_amplitude=-0.05)])
def test_the_gradient_matches_finite_differences(chip):
    direction = np.random.default_rng(1).normal(size=len(FLUX))
    slope = jax.grad(gate_error, 1)(chip, FLUX) @ direction
    up, down = (gate_error(chip, FLUX + step * direction) for step in (1e-7, -1e-7))
    assert slope == pytest.approx(float(up - down) / 2e-7, rel=1e-3)


def test_the_gradient_in_a_chip_parameter_matches_finite_differences():
    def error(g1_ghz):
        return gate_error(JACKAL.replace(g1_ghz=g1_ghz), FLUX)

    assert jax.grad(error)(0.07) == pytest.approx(float(error(0.07 + 1e-7) - error(0.07 - 1e-7)) / 2e-7, rel=1e-3)


def test_gate_error_is_float64_and_the_same_under_jit_and_vmap():
    plain = np.asarray(gate_error(JACKAL, FLUX))
    assert plain.dtype == np.float64
    assert jax.jit(gate_error)(JACKAL, FLUX) == pytest.approx(plain, rel=1e-9)
    batch = jax.jit(jax.vmap(lambda flux: gate_error(JACKAL, flux)))(np.stack([FLUX, FLUX / 2]))
    assert np.asarray(batch) == pytest.approx(np.array([plain, gate_error(JACKAL, FLUX / 2)]), rel=1e-9)


def test_a_batch_has_the_gradients_of_its_members_in_either_order_of_grad_and_vmap():
    batch, error = FLUX * np.linspace(0.5, 1, 9)[:, None], functools.partial(gate_error, JACKAL)
    alone = np.array([jax.grad(error)(flux) for flux in batch])
    assert np.asarray(jax.vmap(jax.grad(error))(batch)) == pytest.approx(alone, rel=1e-6, abs=1e-9)
    assert np.asarray(jax.grad(lambda all_: jax.vmap(error)(all_).sum())(batch)) == pytest.approx(alone, 1e-6, 1e-9)


def test_a_batch_is_the_same_when_it_is_mapped_at_once_as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    batch, error = np.stack([FLUX, FLUX / 2, FLUX / 3]), functools.partial(gate_error, JACKAL)
    assert np.asarray(jax.vmap(error)(batch)) == pytest.approx(np.array([*map(error, batch)]), rel=1e-9)


def test_gate_errors_gives_each_chip_and_waveform_its_own():
    ghz, fluxes = np.linspace(4.15, 4.17, 35), FLUX * np.linspace(0.5, 1, 35)[:, None]
    errors, slopes = gate_errors(JACKAL.replace(q1_ghz=ghz), fluxes, gradients=True)
    error, slope = jax.value_and_grad(gate_error, 1)(JACKAL.replace(q1_ghz=ghz[33]), fluxes[33])
    assert errors.shape == (35,) and errors[33] == pytest.approx(float(error), rel=1e-9)
    assert slopes[33] == pytest.approx(np.asarray(slope), rel=1e-6, abs=1e-9)


def test_whole_numbers_in_a_chip_and_an_empty_batch_are_no_trouble():
    slopes = jax.vmap(jax.grad(functools.partial(gate_error, JACKAL.replace(t1_q1_us=50))))
    assert jax.eval_shape(slopes, np.zeros((0, 24))).shape == (0, 24)


def test_two_levels_work_and_more_than_four_change_nothing():
    four, six, two = (float(gate_error(JACKAL.replace(levels=levels), FLUX)) for levels in (4, 6, 2))
    assert six == pytest.approx(four, abs=1e-6)
    assert 0 < two < 1 and abs(two - four) > 1e-3


def test_flux_far_past_the_limit_gives_nan_and_not_a_wrong_number():
    assert np.isnan(gate_error(SIMPLIFIED, np.full(24, 0.5)))


def test_errors_are_ordered_as_a_reward_must_be():
    target = TARGETS["sqrt_iswap"]
    leaky = [np.diag([1, 1, 1, kept]) @ target for kept in (1, 0.99, 0.9)]
    errors = [float(free_z_error(matrix + 0j, target)) for matrix in (*leaky, np.eye(4))]
    assert errors == sorted(errors) and errors[0] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("name", TARGETS)
def test_no_z_angles_beat_the_best_ones(name):
    matrix, rng = respond_alone(prepare(JACKAL), FLUX).matrix, np.random.default_rng(2)
    cost = jax.jit(lambda z: infidelity(with_z(matrix, z.reshape(2, 2)), TARGETS[name]))
    searched = min(optimize.minimize(cost, start).fun for start in rng.uniform(-3, 3, (6, 4)))
    assert free_z_error(matrix, TARGETS[name]) == pytest.approx(searched, abs=1e-6)
