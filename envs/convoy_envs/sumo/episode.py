"""One run of the simulation, decision by decision."""

from collections.abc import Sequence

from convoy_envs.sumo.metrics import Meter
from convoy_envs.sumo.network import Floats, Indices
from convoy_envs.sumo.plans import Plan
from convoy_envs.sumo.rewards import Reward
from convoy_envs.sumo.signals import Signals
from convoy_envs.sumo.simulation import Simulation
from convoy_envs.sumo.traffic import Traffic


class Episode:
    """Takes over a simulation that has just started."""

    def __init__(
        self, simulation: Simulation, plans: Sequence[Plan], reward: Reward, seconds: int, warmup: int
    ) -> None:
        self._simulation, self._reward = simulation, reward
        self._network = reward.network
        self._decision = plans[0].rules.decision
        self._begin, self._end = simulation.time, simulation.time + seconds
        self.signals = Signals(simulation, plans)
        self.traffic = Traffic(simulation.sumo, self._network)
        self.meter = Meter(simulation, self._network, self._begin, warmup)

    @property
    def untouched(self) -> bool:
        return self._simulation.time == self._begin

    @property
    def ended(self) -> bool:
        return self._simulation.time >= self._end

    def play(self, wanted: Indices | None) -> Floats:
        """Simulate one decision with the `wanted` greens, [N], or under SUMO's programs. Returns the rewards, [N]."""
        simulation = self._simulation
        simulation.require_running()
        until = min(simulation.time + self._decision, self._end)
        if wanted is None:
            simulation.advance_to(until)
        else:
            self.signals.play(wanted, until)
        self.traffic = Traffic(simulation.sumo, self._network)
        self.meter.sample(self.traffic)
        return self._reward(self.traffic)
