"""Hydra's flags that show something and run nothing. Hydra answers them itself, except for the job's config."""

import logging
import sys
from collections.abc import Sequence

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from convoy.config.compose import choices_made, compose
from convoy.config.loading import HYDRA_VERSION, as_overrides, config_loader, room_for_hydra
from convoy.config.locations import config_name
from convoy_envs.refusal import Refusal

_BEFORE_THE_CONFIG = {"config": ["searchpath", "defaults-tree", "defaults"]}
_BEFORE_THE_CONFIG["all"] = ["plugins", *_BEFORE_THE_CONFIG["config"]]


def show_config(typed: Sequence[str], part: str, package: str | None, resolve: bool) -> None:
    """`--cfg PART`, with every layer applied."""
    job, for_hydra = _composed(typed)
    whole = OmegaConf.create() if part == "job" else _hydras_node(for_hydra)
    whole.merge_with(job)  # also for Hydra's part, whose interpolations may refer to it
    if resolve:
        OmegaConf.resolve(whole)
    shown = OmegaConf.masked_copy(whole, "hydra") if part == "hydra" else whole
    if package in (None, "_global_"):
        print(OmegaConf.to_yaml(shown), end="")
    elif (node := OmegaConf.select(shown, str(package), default=...)) is ...:
        raise Refusal(f"--cfg {part} has no package {package}. Leave out --package to see what it has.")
    elif OmegaConf.is_config(node):
        print(f"# @package {package}\n{OmegaConf.to_yaml(node)}", end="")
    else:
        print("null" if node is None else node)


def show_info(typed: Sequence[str], topic: str) -> None:
    """`--info TOPIC`."""
    job, for_hydra = _composed(typed)
    for part in _BEFORE_THE_CONFIG.get(topic, [topic]):
        ask_hydra([*for_hydra, f"--info={part}"])
    if topic in _BEFORE_THE_CONFIG:
        print(f"\nConfig\n******\n{OmegaConf.to_yaml(job)}", end="")


def ask_hydra(arguments: Sequence[str]) -> None:
    """Let Hydra's own command line answer, over our folders."""
    root = logging.getLogger()  # through which Hydra prints
    command, handlers, level = sys.argv, root.handlers, root.level
    sys.argv, root.handlers = [command[0], *arguments], []
    try:
        with room_for_hydra() as folder:
            hydra.main(folder, config_name(), HYDRA_VERSION)(lambda config: None)()
    except SystemExit as ended:  # as it does after its help, and after it has reported an error
        if ended.code:
            raise Refusal("Hydra could not answer, for the reason above.") from None
    except HydraException as error:
        raise Refusal(f"Hydra could not answer: {error}") from None
    finally:
        sys.argv, root.handlers = command, handlers
        root.setLevel(level)


def _composed(typed: Sequence[str]) -> tuple[DictConfig, list[str]]:
    """The job's config, and the overrides that give Hydra the same choices and its own settings."""
    own = [line for line in typed if line.lstrip("+~").startswith(("hydra.", "hydra/"))]
    job = compose(*(line for line in typed if line not in own))
    return job, [*as_overrides(choices_made(job)), *own]


def _hydras_node(lines: Sequence[str]) -> DictConfig:
    try:
        loaded = config_loader().load_configuration(config_name(), list(lines), RunMode.RUN)
    except HydraException as error:
        raise Refusal(f"Hydra could not answer: {error}") from None
    HydraConfig.instance().set_config(loaded)  # for ${hydra:...}
    node = OmegaConf.to_container(loaded.hydra, enum_to_str=True)
    assert isinstance(node, dict)
    return OmegaConf.create({"hydra": {key: it for key, it in node.items() if key not in ("help", "hydra_help")}})
