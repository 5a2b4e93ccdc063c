"""Each prediction is held against an optimisation. `benchmarks/diagnosis.py` has more cases."""

import numpy as np
import pytest
from scipy import linalg, optimize

import labctl
from labctl_models import JACKAL, SIMPLIFIED, gate_error
from labctl_models.hamiltonian import blocks, coupler_ghz
from labctl_policies import reach
from labctl_policies.actions import Shape
from labctl_policies.descent import descend


def test_the_shortest_duration_parts_what_works_from_what_does_not():
    found = labctl.diagnose(duration_ns=10, target=1e-2)
    assert not found.reachable and 10 < found.shortest_duration_ns <= 20
    assert "no pulse of 10 ns was found" in found._repr_html_()

    def best(duration_ns):
        landscape = reach.Landscape(JACKAL, Shape(duration_ns, 1, 2, "samples"), "sqrt_iswap")
        return gate_error(JACKAL, landscape.search(1e-2, np.random.default_rng(7)).flux_phi0)

    assert best(found.shortest_duration_ns) < 1e-2 < best(10)


@pytest.mark.parametrize(("limit_phi0", "works"), [(0.15, True), (0.002, False)])
def test_the_rate_and_the_gradients_foretell_whether_descent_gets_anywhere(limit_phi0, works):
    shape, rng = Shape(26, 1, 12, limit_phi0=limit_phi0), np.random.default_rng(0)
    landscape = reach.Landscape(JACKAL, shape, "sqrt_iswap")
    assert (reach.transitions(JACKAL, shape, "sqrt_iswap")[0].needs_ns < 26) == works
    assert (landscape.gradient_variance(rng) > 1e-4) == works
    assert (
        min(descend(landscape.objective(), start, 150)[1] for start in landscape.random_starts(4, rng)) < 0.05
    ) == works


def test_a_carrier_reaches_the_transition_of_cz_only_with_enough_decisions():
    few, many = (reach.transitions(JACKAL, Shape(100, 1, count), "cz") for count in (3, 50))
    assert [row.frequency_ghz for row in few] == pytest.approx([0.06, 0.37], abs=0.005)
    assert not any(row.knobs_reach_it for row in few) and all(row.knobs_reach_it for row in many)


@pytest.mark.parametrize("symmetric", [False, True])
def test_a_symmetry_shrinks_the_algebra_and_puts_states_out_of_reach(symmetric):
    chip = SIMPLIFIED.replace(q2_ghz=4.16, eta2_ghz=-0.22, g2_ghz=0.0725) if symmetric else SIMPLIFIED
    assert (reach.lie_dimension(chip, 0.15) < reach.FULL_DIMENSION) == symmetric and reach.lie_dimension(chip, 0) == 1
    idle, slope = np.asarray(blocks(chip, coupler_ghz(chip, np.array([0.0, 0.4])), 1)[0])
    slope = slope - idle

    def left_in_the_qubits(controls):
        return 1 - abs(np.linalg.multi_dot(linalg.expm(-2j * (idle + controls[:, None, None] * slope)))[0, 2]) ** 2

    least = optimize.minimize(left_in_the_qubits, np.linspace(0.7, 0.9, 5)).fun
    assert least == pytest.approx(0.5 * symmetric, abs=0.01)
