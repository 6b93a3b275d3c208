"""The work in each kind of transition, in entry-wise operations. The constants are from timings.

Work is counted rather than timed, so that a seed gives the same draws on every run.
"""

from typing import NamedTuple, Self

from pyro_regression.inference.gibbs.kernel import Kernel
from pyro_regression.tensors import PRODUCTS_PER_OPERATION

# torch's own cost for the calls in each, which the chains share.
SWEEP_CALLS, JOINT_CALLS, DENSITY_CALLS, HMC_STEP_CALLS = 1_200_000, 2_500_000, 250_000, 500_000
SWEEP_ENTRY, JOINT_ENTRY = 250, 150
CHOLESKY = 0.1  # times the cube of the side
JOINT_PRODUCTS, HMC_STEP_PRODUCTS = 14, 6  # with the design


class Costs(NamedTuple):
    by_entries: float
    jointly: float

    @classmethod
    def of(cls, kernel: Kernel, chains: int) -> Self:
        surrogate = kernel.target.surrogate
        rows, size = surrogate.design.shape
        density = DENSITY_CALLS + chains * kernel.target.rest.cost
        product = chains * rows * size / PRODUCTS_PER_OPERATION
        has_effects = bool(kernel.target.rest.effects_size)
        densities = len(kernel.sweep.pieces) + len(kernel.picked) + len(kernel.walks) + has_effects
        by_entries = SWEEP_CALLS + chains * size * SWEEP_ENTRY + densities * density

        factor = chains * CHOLESKY * rows**3 + rows * product / 2 if surrogate.is_wide else chains * CHOLESKY * size**3
        jointly = JOINT_CALLS + chains * size * JOINT_ENTRY + JOINT_PRODUCTS * product + 2 * (factor + density)
        if kernel.num_steps:
            jointly += (kernel.num_steps + 1) * (HMC_STEP_CALLS + 2 * density + HMC_STEP_PRODUCTS * product)
        return cls(by_entries, jointly)

    def mean(self, sweeps: int) -> float:
        """With so many transitions by entries for each joint one."""
        return (self.jointly + sweeps * self.by_entries) / (sweeps + 1)
