"""The policies of a checkpoint that one of RLlib's algorithms wrote: its RLModules, which are pickles."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from convoy.cluster.quiet import quieten_libraries
from convoy.config.locations import expose_user_envs
from convoy.config.schema import ModelConfig
from convoy.grouping import Grouping
from convoy.rllib.stock.checks import StockPlan
from convoy.rllib.stock.translation import PolicySpaces, Translation
from convoy.runs import policy_files
from convoy.runs.files import read_json
from convoy.spaces.frames import keep
from convoy.spaces.layout import Layout
from convoy.spaces.storage import spec_from_json
from convoy_envs.batch_env import Actions, Controller, Step
from convoy_envs.refusal import Refusal
from convoy_envs.trees import Tree, map_tree

KIND, MODULES = "rllib", "policy_modules"
END_OF_SCHEDULES = 10**15  # env steps; DQN explores by the time it is told

Weights = dict[str, dict[str, np.ndarray]]  # by module id


def save(folder: Path, plan: StockPlan, modules: Any) -> None:
    details = {"config_class": plan.algo.config_class, "obeys_masks": plan.obeys_masks}
    policy_files.describe(folder, plan, KIND, model=plan.config.model.model_dump(), **details)
    modules.save_to_path(folder.absolute() / MODULES)


def weights_for(plan: StockPlan, folder: Path, modules: Path, ours: Weights) -> Weights:
    """The saved weights for each of the plan's policies: its namesake's, or the only policy's if there is one."""
    saved = read_json(folder / policy_files.DESCRIPTION)
    if saved.get("config_class") != plan.algo.config_class:
        raise Refusal(f"init_from: {folder} is from another algorithm than {plan.algo.name}. Use that run's algo.")
    names, theirs = list(saved["grouping"]["policies"]), list(_unpickle(modules).get_state().items())
    by_name = {name: dict(theirs)[f"policy_{index}"] for index, name in enumerate(names)}
    weights = {}
    for policy in plan.translation().policies:
        name = policy.layout.name
        if name not in names and len(names) > 1:
            raise Refusal(f"init_from: {folder} has no policy {name}, only {', '.join(names)}. Use its grouping.")
        weights[policy.module_id] = found = by_name.get(name, by_name[names[0]])
        if map_tree(np.shape, dict(found)) != map_tree(np.shape, dict(ours[policy.module_id])):
            raise Refusal(f"init_from: the network of policy {name} differs in {folder}. Use its model and spaces.")
    return weights


class SavedModules:
    """A `SavedPolicy` of RLlib's own algorithms. It starts no Ray."""

    def __init__(self, folder: Path, trust: bool) -> None:
        if not trust:
            raise Refusal(
                f"{folder} is from one of RLlib's own algorithms, whose checkpoints are pickles, and opening a "
                "pickle can run any code. If you trust the folder, pass trust=True."
            )
        saved = read_json(folder / policy_files.DESCRIPTION)
        self.spec, self.grouping = spec_from_json(saved["spec"]), Grouping(**saved["grouping"])
        model = ModelConfig.model_validate(saved["model"])
        self.translation = Translation(Layout(self.spec, self.grouping), model, saved["obeys_masks"])
        self.modules = _unpickle(folder.absolute() / MODULES)

    def controller(self, copies: int, greedy: bool) -> Controller:
        translation, order = self.translation, self.translation.layout.order
        players = [_Player(policy, self.modules[policy.module_id], copies, greedy) for policy in translation.policies]

        def control(step: Step) -> Actions:
            acting, first = torch.tensor(step.acting[:, order]), torch.tensor(step.first[:, order])
            return translation.env_actions([player.act(step, acting, first) for player in players])

        return control


class _Player:
    """One RLModule at play, on a batch of B = E x n agents."""

    def __init__(self, policy: PolicySpaces, module: Any, copies: int, greedy: bool) -> None:
        self.policy, self.module, self.greedy = policy, module.eval(), greedy
        self._shape = copies, policy.layout.size
        self._blank = map_tree(lambda leaf: torch.as_tensor(leaf)[None], module.get_initial_state())
        self._memory = self._blank

    @torch.no_grad()
    def act(self, step: Step, acting: Tensor, first: Tensor) -> Tree:
        """[E, n, ...] in the policy's action space."""
        acting, first = (flags[:, self.policy.layout.span].flatten() for flags in (acting, first))
        obs = keep(acting, torch.from_numpy(self.policy.observations(step.sight)).flatten(0, 1))
        if self._blank:
            memory = _where(first, self._blank, self._memory)
            output = self._forward({"obs": obs[:, None], "state_in": memory})  # an LSTM wants a time axis
            self._memory = _where(acting, output.pop("state_out"), memory)
            output = map_tree(lambda leaf: leaf[:, 0], output)
        else:
            output = self._forward({"obs": obs})
        actions = output["actions"] if "actions" in output else self._choose(output["action_dist_inputs"])
        return map_tree(lambda leaf: leaf.unflatten(0, self._shape).numpy(), actions)

    def _forward(self, batch: dict[str, Any]) -> dict[str, Any]:
        if self.greedy:
            return dict(self.module.forward_inference(batch))
        return dict(self.module.forward_exploration(batch, t=END_OF_SCHEDULES))

    def _choose(self, scores: Tensor) -> Tree:
        if self.greedy:
            return self.module.get_inference_action_dist_cls().from_logits(scores).to_deterministic().sample()
        return self.module.get_exploration_action_dist_cls().from_logits(scores).sample()


def _where(rows: Tensor, these: Tree, others: Tree) -> Tree:
    return map_tree(lambda this, other: torch.where(rows.view(-1, *[1] * (this.ndim - 1)), this, other), these, others)


def _unpickle(modules: Path) -> Any:
    quieten_libraries()
    expose_user_envs()  # where a user's own RLModule is
    from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule

    with torch.random.fork_rng(devices=[]):  # the caller's random stream is not ours to move
        return MultiRLModule.from_checkpoint(modules)
