"""The part of a checkpoint that acts: `policy.json` says how to build the actors, `policy.safetensors` fills them."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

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

DESCRIPTION, WEIGHTS = read.POLICY, "policy.safetensors"
OUR_ENCODER = "convoy.models.encoders.Encoder"
BUILT_IN = (  # the classes that load without trust
    OUR_ENCODER,
    "convoy.models.policies.Actor",
    "convoy.models.communication.Attention",
    "convoy.models.communication.MessagePassing",
    "convoy.models.movements.MovementEncoder",
    "convoy.models.movements.PhaseScorer",
    "convoy.models.off_policy_heads.DeterministicHead",
    "convoy.models.off_policy_heads.SquashedHead",
    "convoy.models.transformer_head.TransformerHead",
    *HEADS,
)


def describe(folder: Path, plan: Plan, kind: str, **details: Any) -> None:
    """Write `policy.json`."""
    common = {"format": FORMAT, "kind": kind, "spec": spec_to_json(plan.spec), "grouping": asdict(plan.grouping)}
    write_json(folder / DESCRIPTION, common | exactly(details))


def save(folder: Path, plan: Plan, weights: Mapping[str, Tensor]) -> None:
    bins, head = getattr(plan.config.algo, "bins", None), plan.trainer_class().head_for(plan.config.algo)
    describe(folder, plan, "convoy", head=head, bins=bins, model=plan.config.model.model_dump())
    tensor_files.save(folder / WEIGHTS, weights)


class SavedActors:
    """A `SavedPolicy` of Convoy's own algorithms."""

    def __init__(self, folder: Path, trust: bool, like: EnvSpec | None = None) -> None:
        saved = read.policy(folder)
        model = ModelConfig.model_validate(saved["model"])
        classes = [part.target for _, part in model if isinstance(part, Component)] + [_head_name(saved["head"])]
        self.own_classes = [name for name in classes if name not in BUILT_IN]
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

    def controller(self, copies: int, greedy: bool) -> Controller:
        return Player(self.actors, copies, 0.0 if greedy else next(iter(self.actors)).head.usual_exploration)


def _actors(layout: Layout, model: ModelConfig, head: HeadChoice) -> Actors:
    with torch.random.fork_rng(devices=[]):  # the caller's random stream is not ours to move
        return Actors(layout, model, head).eval()


def weights_for(plan: Plan, folder: Path) -> dict[str, Tensor]:
    """The saved weights for each of the plan's policies: those of the policy with its name, or of the only one."""
    saved, ours = read.policy(folder), plan.trainer().actors
    if saved["kind"] != "convoy" or _head_name(saved["head"]) != _head_name(ours.head):
        raise Refusal(f"init_from: {folder} is from another family of algorithms, whose outputs mean something else.")
    names, tensors = list(saved["grouping"]["policies"]), tensor_files.load(folder / WEIGHTS)
    weights = {}
    for index, (name, actor) in enumerate(zip(plan.grouping.policies, ours, strict=True)):
        if name not in names and len(names) > 1:
            raise Refusal(f"init_from: {folder} has no policy {name}, only {', '.join(names)}. Use its grouping.")
        prefix = f"policies.{names.index(name) if name in names else 0}."
        theirs = {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
        shapes = {key: tensor.shape for key, tensor in actor.state_dict().items()}
        for key in shapes.keys() | theirs.keys():
            if key in theirs and theirs[key].shape == shapes.get(key):
                weights[f"policies.{index}.{key}"] = theirs[key]
            elif key != "body.ids":  # with another number of agents, their embeddings start anew
                raise Refusal(f"init_from: {key} of policy {name} differs in {folder}. Use its model and spaces.")
    return weights


def _head_name(head: HeadChoice) -> str:
    return head if isinstance(head, str) else head["_target_"]
