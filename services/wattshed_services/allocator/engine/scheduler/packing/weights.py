"""How much each term of the score counts. `python -m benchmarks ablation` shows their worth."""

from typing import NamedTuple


class Weights(NamedTuple):
    """Costs are in thousandths of a GPU, and 0 turns a term off."""

    gaps: float = 1
    """Of the share of a card that is expected to stay unused."""
    cores: float = 1
    """Of the free GPU that the pool has too few cores for."""
    memory: float = 0.7
    """Of the free GPU that the pool has too little memory for."""
    gangs: float = 0.16
    """Of the free GPU that requests for several cards can no longer use."""
    scarce_models: float = 0.45
    """Of the GPU taken, times the demand that is restricted to its model over the supply."""
    best_fit: float = 0.0014
    """Of the pool's free GPU and cores."""
    turnover: float = 1
    """How far departures shift the weight from `cores` and `memory` to `best_fit`."""
    watts: float = 5
    """For each avoidable watt, under a cap with no headroom at all."""

    def at_turnover(self, turnover: float) -> "Weights":
        """Where work keeps leaving, a stranded GPU is soon freed, but only a pool that is left
        alone ever empties for a large request."""
        shift = self.turnover * turnover
        stranding = _STRANDING_AT_FULL_TURNOVER**shift
        return self._replace(
            cores=self.cores * stranding,
            memory=self.memory * stranding,
            best_fit=self.best_fit * _BEST_FIT_AT_FULL_TURNOVER**shift,
        )


_STRANDING_AT_FULL_TURNOVER = 0.005
_BEST_FIT_AT_FULL_TURNOVER = 8
