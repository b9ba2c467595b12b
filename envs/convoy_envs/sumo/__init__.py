"""Traffic signal control in SUMO. SUMO loads when an environment is built."""

from typing import Any

from convoy_envs.sumo.env import SumoEnv
from convoy_envs.sumo.generated import generate
from convoy_envs.sumo.scenario.simulation import SumoError

__all__ = ["SumoEnv", "SumoError", "attach", "generate"]


def attach(policy: Any, connection: Any, **keys: Any) -> None:
    """Let a policy run the signals of your own simulation, while you go on calling `simulationStep()`.

    `policy` is what `convoy.load` returns, or the path of a run's `export/`, which needs no PyTorch.
    `connection` is `traci`, one of its connections or `libsumo`, once it has started.
    `keys` replace those of the environment that affect control, such as `signals` or `keep_order`.
    """
    from convoy_envs.sumo.attachment import Attachment

    Attachment(policy, connection, keys)
