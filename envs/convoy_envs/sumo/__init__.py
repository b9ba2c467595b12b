"""Traffic signal control in SUMO, on sumo-rl's maps and by its rules. SUMO loads when an environment is built."""

from convoy_envs.sumo.env import SumoEnv
from convoy_envs.sumo.simulation import SumoError

__all__ = ["SumoEnv", "SumoError"]
