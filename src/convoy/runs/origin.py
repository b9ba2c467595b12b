"""The checkpoint that `init_from` names."""

from pathlib import Path

from convoy.config.algorithms import TrainerConfig
from convoy.config.locations import SHIPPED_SCHEME, shipped_run
from convoy.config.schema import Config
from convoy.runs import wandb_artifacts
from convoy.runs.checkpoints import Checkpoint, checkpoint_in
from convoy_envs.refusal import Refusal


def origin_of(config: Config, downloads: Path) -> Checkpoint | None:
    """None without `init_from`. An artifact replaces what is in the folder `downloads`."""
    if config.init_from is None:
        return None
    if isinstance(config.init_from, Path):
        return checkpoint_in(config.init_from, "init_from")
    if config.init_from.startswith(SHIPPED_SCHEME):
        return checkpoint_in(shipped_run(config.init_from), "init_from")
    # Go by the algorithm that would open it, since an artifact's own description cannot be trusted.
    if not isinstance(config.algo, TrainerConfig) and not config.wandb.trust_pickles:
        raise Refusal(
            f"{config.algo.name} would open {config.init_from} as a pickle, which can run any code. "
            "If you trust everyone who can write to that project, add wandb.trust_pickles=true."
        )
    return wandb_artifacts.download(config.init_from, downloads)
