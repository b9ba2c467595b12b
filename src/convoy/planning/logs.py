"""Checks `dataset` against the algorithm, the environment and the machine's memory."""

from dataclasses import replace

from convoy.config.algorithms import TrainerConfig
from convoy.data.logs.columns import wrappers_as_text
from convoy.data.logs.dataset import Dataset, files_in
from convoy.data.logs.log_file import LogFile
from convoy.planning.plan import Plan
from convoy_envs.refusal import Refusal

INSTEAD = "Use algo=bc, a Q-learner such as qmix, or SAC."


def require_a_fitting_source(plan: Plan) -> None:
    """Whether the algorithm can learn from where its experience comes from."""
    config = plan.config
    sources = plan.trainer_class().learns_from_sources if isinstance(config.algo, TrainerConfig) else ["env"]
    if config.dataset is None:
        if "env" not in sources:
            raise Refusal(f"algo={config.algo.name} learns from logged episodes. Add dataset=PATH.")
        return
    if "dataset" not in sources:
        raise Refusal(f"algo={config.algo.name} must try its own actions, so it cannot learn from a dataset. {INSTEAD}")
    sampling = {
        "env.schedule": plan.env_factory.schedule.starts,
        f"opponents={config.opponents.name}": config.opponents.share,
    }
    for setting in filter(sampling.get, sampling):
        raise Refusal(f"{setting} changes how episodes are sampled, but with a dataset none are. Leave it out.")


def with_dataset_checked(plan: Plan) -> Plan:
    from convoy.planning.memory import memory_limit

    if (path := plan.config.dataset) is None:
        return plan
    (files, deeper), ours = files_in(path), wrappers_as_text(plan.env_factory.wrappers)
    for file in (file for file in map(LogFile, files) if file.wrappers not in (None, ours)):
        raise Refusal(
            f"dataset: {file.path} was recorded with the wrappers {(file.wrappers or b'').decode(errors='replace')}, "
            f"but this run has {ours.decode()}. Use the same. A baseline plays without any."
        )
    others = plan.memory_bytes or 0
    dataset = Dataset(path, plan.spec, plan.uses_state, memory_limit(plan.config).size - others)
    if dataset.seeds & set(map(str, plan.final_seeds)):
        raise Refusal(f"The dataset holds episodes on which seed={plan.config.seed} is evaluated. Use another seed.")
    size = f"{len(dataset.lengths):,} episodes with {dataset.lengths.sum():,} env steps"
    notes = [f"The dataset has {size}, in {len(files)} file{'s' * (len(files) > 1)}. The environment only evaluates."]
    if deeper:
        notes.append(f"{len(deeper)} of the folder's files lie deeper than those and are left out, such as {deeper[0]}")
    return replace(plan, memory_bytes=others + dataset.nbytes).noting(*notes)
