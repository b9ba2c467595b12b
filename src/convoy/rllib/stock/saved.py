"""The policies of a checkpoint that one of RLlib's algorithms wrote: its RLModules, which are pickles."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from convoy.cluster.quiet import quieten_libraries
from convoy.config.locations import expose_user_envs
from convoy.config.schema import ModelConfig
from convoy.data.batches import masked
from convoy.data.grouping import Grouping
from convoy.data.layout import Layout
from convoy.data.storage import spec_from_json
from convoy.rllib.stock.checks import StockPlan
from convoy.rllib.stock.translation import PolicySpaces, Translation, module_id
from convoy.runs import policy_files
from convoy.runs.heirs import Heir, heirs, notes_on
from convoy.stored import read
from convoy_envs.batch_env import Controller, EnvSpec, Step
from convoy_envs.refusal import Refusal
from convoy_envs.trees import Tree, map_tree

KIND, MODULES = "rllib", "policy_modules"
END_OF_SCHEDULES = 10**15  # env steps; DQN explores by the time it is told
FIRST_LAYER = re.compile(r"encoder(\.base_encoders\.obs)?\.net\.mlp\.0\.weight$")  # of those that take observations

Weights = dict[str, dict[str, np.ndarray]]  # by module id


def save(folder: Path, plan: StockPlan, modules: Any) -> None:
    details = {"config_class": plan.algo.config_class, "obeys_masks": plan.obeys_masks}
    policy_files.describe(folder, plan, KIND, model=plan.config.model.model_dump(), **details)
    modules.save_to_path(folder.absolute() / MODULES)


def weights_for(
    plan: StockPlan, folder: Path, modules: Path, ours: Weights, say: Callable[[str], None] = lambda _: None
) -> Weights:
    """The saved weights for each of the plan's policies. `say` hears which agents are new."""
    saved = read.policy(folder)
    if saved.get("config_class") != plan.algo.config_class:
        raise Refusal(f"init_from: {folder} is from another algorithm than {plan.algo.name}. Use that run's algo.")
    translation, theirs, weights = plan.translation(), _unpickle(modules).get_state(), {}
    new: list[str] = []
    for policy, heir in zip(translation.policies, heirs(translation.layout, folder), strict=True):
        own, fresh = theirs[module_id(heir.source)], ours[policy.module_id]
        if policy.id_entries and saved["model"]["agent_id"]:
            own, new = _with_own_ids(own, fresh, policy.id_entries, heir), new + heir.new_agents
        if _shapes(own) != _shapes(fresh):
            raise Refusal(
                f"init_from: the network of policy {heir.name} differs in {folder}. Use its model and spaces."
            )
        weights[policy.module_id] = own
    for line in notes_on(new, ()):
        say(line)
    return weights


def _with_own_ids(
    saved: dict[str, np.ndarray], fresh: dict[str, np.ndarray], entries: range, heir: Heir
) -> dict[str, np.ndarray]:
    """An agent's embedding is the column of each first layer that its one-hot id meets."""
    weights, count = dict(saved), len(heir.saved_agents)
    for name in filter(FIRST_LAYER.search, saved):
        theirs, ours = saved[name], fresh.get(name.removeprefix("target_"))  # [width, inputs]
        if ours is not None and ours.shape == (len(theirs), theirs.shape[1] - count + len(entries)):
            before, ids, after = np.split(theirs, [entries.start, entries.start + count], axis=1)
            rows = heir.own_rows(torch.tensor(ids.T), torch.tensor(ours[:, entries].T))
            weights[name] = np.concatenate([before, rows.numpy().T, after], axis=1)
    return weights


def _shapes(weights: dict[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    """The weights' shapes, without the target networks, which only a learner builds."""
    return {name: array.shape for name, array in weights.items() if "target" not in name}


class SavedModules:
    """A `SavedPolicy` of RLlib's own algorithms. It starts no Ray."""

    def __init__(self, folder: Path, trust: bool, like: EnvSpec | None = None) -> None:
        if not trust:
            raise Refusal(
                f"{folder} is from one of RLlib's own algorithms, whose checkpoints are pickles, and opening a "
                "pickle can run any code. If you trust the folder, pass trust=True."
            )
        saved = read.policy(folder)
        self.spec, self.grouping = spec_from_json(saved["spec"], like), Grouping(**saved["grouping"])
        model = ModelConfig.model_validate(saved["model"])
        self.translation = Translation(Layout(self.spec, self.grouping), model, saved["obeys_masks"])
        self.modules = _unpickle(folder.absolute() / MODULES)

    def controller(self, num_envs: int, greedy: bool) -> Controller:
        translation = self.translation
        return lambda step: translation.env_actions([self._act(it, step, greedy) for it in translation.policies])

    @torch.no_grad()
    def _act(self, policy: PolicySpaces, step: Step, greedy: bool) -> Tree:
        """[E, n, ...] in the policy's action space."""
        module, acting = self.modules[policy.module_id], torch.from_numpy(step.acting[:, policy.layout.slots])
        batch = {"obs": masked(acting, torch.from_numpy(policy.observations(step.sight))).flatten(0, 1)}
        output = module.forward_inference(batch) if greedy else module.forward_exploration(batch, t=END_OF_SCHEDULES)
        if "actions" in output:  # DQN chooses by itself
            actions = output["actions"]
        else:
            kind = module.get_inference_action_dist_cls() if greedy else module.get_exploration_action_dist_cls()
            distribution = kind.from_logits(output["action_dist_inputs"])
            actions = likeliest(distribution) if greedy else distribution.sample()
        return map_tree(lambda leaf: leaf.unflatten(0, acting.shape).numpy(), actions)


def likeliest(distribution: Any) -> Tree:
    """RLlib's deterministic form of SAC's distribution leaves out the tanh that training has."""
    actions = distribution.to_deterministic().sample()
    return distribution._squash(actions) if hasattr(distribution, "_squash") else actions


def _unpickle(modules: Path) -> Any:
    quieten_libraries()
    expose_user_envs()  # where a user's own RLModule is
    from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule

    with torch.random.fork_rng(devices=[]):  # the caller's random stream is not ours to move
        return MultiRLModule.from_checkpoint(modules)
