"""The part of a checkpoint that acts: `policy.json` says how to build the actors, `policy.safetensors` fills them."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from convoy.config.components import locate
from convoy.config.locations import expose_user_envs
from convoy.config.schema import ModelConfig
from convoy.config.section import Component
from convoy.data.fit import does_not_fit, other_agents, regrouped
from convoy.data.grouping import Grouping
from convoy.data.layout import Layout
from convoy.data.storage import spec_from_json, spec_to_json
from convoy.models.heads import HEADS
from convoy.models.player import Player
from convoy.models.policies import Actors, HeadChoice
from convoy.planning.plan import Plan
from convoy.runs import tensor_files
from convoy.runs.files import FORMAT, exactly, write_json
from convoy.stored import read
from convoy_envs.batch_env import Controller, EnvSpec
from convoy_envs.refusal import Refusal

WEIGHTS = "policy.safetensors"

BUILT_IN = (  # the classes that load without trust
    "convoy.models.encoders.Encoder",
    "convoy.models.policies.Actor",
    "convoy.models.communication.Attention",
    "convoy.models.communication.MessagePassing",
    "convoy.models.off_policy_heads.DeterministicHead",
    "convoy.models.off_policy_heads.SquashedHead",
    "convoy.models.transformer_head.MATHead",
    "convoy.models.transformer_head.TransformerHead",
    *HEADS,
)


def describe(folder: Path, plan: Plan, kind: str, **details: Any) -> None:
    """Write `policy.json`."""
    common = {"format": FORMAT, "kind": kind, "spec": spec_to_json(plan.spec), "grouping": asdict(plan.grouping)}
    write_json(folder / read.POLICY, common | exactly(details))


def save(folder: Path, plan: Plan, weights: Mapping[str, Tensor]) -> None:
    bins, head = getattr(plan.config.algo, "bins", None), plan.trainer_class().head_for(plan.config.algo)
    describe(folder, plan, "convoy", head=head, bins=bins, model=plan.config.model.model_dump())
    tensor_files.save(folder / WEIGHTS, weights)


class SavedActors:
    """A `SavedPolicy` of Convoy's own algorithms."""

    def __init__(self, folder: Path, trust: bool, like: EnvSpec | None = None) -> None:
        saved = read.policy(folder)
        model = ModelConfig.model_validate(saved["model"])
        classes = [part.target for _, part in model if isinstance(part, Component)] + [head_name(saved["head"])]
        self.own_classes = [name for name in classes if not _loads_without_trust(name)]
        if self.own_classes:
            if not trust:
                raise Refusal(
                    f"{folder} names the network class {self.own_classes[0]}, and importing it runs its code. "
                    "If you trust the folder, pass trust=True."
                )
            expose_user_envs()
        self.spec, self.grouping = spec_from_json(saved["spec"], like), Grouping(**saved["grouping"])
        self.spec = replace(self.spec, neighbours=like.neighbours) if like else self.spec
        self.actors = _actors(Layout(self.spec, self.grouping, saved["bins"]), model, saved["head"])
        self.actors.load_state_dict(tensor_files.load(folder / WEIGHTS))

    @property
    def fits_any_shape(self) -> bool:
        return all(actor.fits_any_shape for actor in self.actors)

    def move_to(self, spec: EnvSpec) -> None:
        """Act for other agents than those of training, if no weight belongs to one of them."""
        trained, change = self.actors, other_agents(self.spec, spec)
        if any(actor.body.ids is not None for actor in trained):
            raise does_not_fit(f"{change}. Only with model.agent_id=false does a policy fit other agents")
        grouping = regrouped(self.grouping, self.spec, spec, self.fits_any_shape)
        model = trained.model.model_copy(update={"agent_id": False})
        actors = _actors(Layout(spec, grouping, trained.layout.bins), model, trained.head)
        try:
            actors.load_state_dict(trained.state_dict())
        except RuntimeError:
            raise does_not_fit(f"{change}, for whom its weights would have other shapes") from None
        self.actors, self.spec, self.grouping = actors, spec, grouping

    def controller(self, num_envs: int, greedy: bool) -> Controller:
        return Player(self.actors, num_envs, 0.0 if greedy else next(iter(self.actors)).head.usual_exploration)


def _loads_without_trust(name: str) -> bool:
    """A plug-in within Convoy can vouch for its own classes. Any other module would have to be imported to ask it."""
    if name in BUILT_IN:
        return True
    return name.startswith("convoy.") and getattr(locate(name, "model"), "loads_without_trust", False) is True


def _actors(layout: Layout, model: ModelConfig, head: HeadChoice) -> Actors:
    with torch.random.fork_rng(devices=[]):  # the caller's random stream is not ours to move
        return Actors(layout, model, head).eval()


def head_name(head: HeadChoice) -> str:
    return head if isinstance(head, str) else head["_target_"]
