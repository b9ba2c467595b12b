"""The checkpoint that `init_from` names: in a folder, shipped with the code, or on W&B."""

from pathlib import Path

from convoy.config import locations
from convoy.config.algorithms import TrainerConfig
from convoy.config.locations import SHIPPED_SCHEME
from convoy.config.schema import Config
from convoy.runs import wandb_artifacts
from convoy.runs.checkpoints import Checkpoint, checkpoint_in
from convoy_envs.refusal import Refusal, suggest


def origin_of(config: Config, downloads: Path) -> Checkpoint | None:
    """None without `init_from`. An artifact replaces what is in the folder `downloads`."""
    if config.init_from is None:
        return None
    # Go by the algorithm that would open it, since a checkpoint's own description cannot be trusted.
    if not isinstance(config.algo, TrainerConfig) and not config.trust:
        raise untrusted_pickle(config.init_from)
    if isinstance(config.init_from, Path):
        return checkpoint_in(config.init_from, "init_from")
    if config.init_from.startswith(SHIPPED_SCHEME):
        return checkpoint_in(shipped_run(config.init_from), "init_from")
    return wandb_artifacts.download(config.init_from, downloads)


def shipped_run(address: str) -> Path:
    """The run folder `shipped/NAME` in a package of Convoy's, or in one in the project's envs/."""
    roots = locations.project_root() / "envs", Path(__file__).parents[1]
    runs = {SHIPPED_SCHEME + folder.name: folder for root in roots for folder in root.glob("*/shipped/*/")}
    if address not in runs:
        raise Refusal(f"Convoy has no policy {address}. {suggest(address, runs)}")
    return runs[address]


def untrusted_pickle(source: object) -> Refusal:
    return Refusal(
        f"{source} would be opened as a pickle, which RLlib's own algorithms save, and that can run any code. "
        "If you trust everyone who could have written it, add trust=true."
    )
