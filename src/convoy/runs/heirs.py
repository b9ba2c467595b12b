"""For `init_from`: which saved policy each new one starts from, and the weights that it inherits."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from convoy.data.grouping import Grouping
from convoy.data.layout import Layout
from convoy.data.storage import spec_from_json
from convoy.models.encoders import Encoder
from convoy.planning.plan import Plan
from convoy.runs import tensor_files
from convoy.runs.policy_files import WEIGHTS, head_name
from convoy.stored import read
from convoy_envs.refusal import Refusal

MOST_NAMES = 12
EMBEDDINGS, LAST_BIAS = "body.ids", "body.encoder.network.project.bias"  # of an actor: [n, width] and [width]


class Heir(NamedTuple):
    """A policy of the new run. Both lists have the agents' ids in the order of the networks' rows."""

    name: str
    agents: list[str]
    source: int  # the saved policy's index
    saved_agents: list[str]

    @property
    def new_agents(self) -> list[str]:
        return [agent for agent in self.agents if agent not in self.saved_agents]

    def own_rows(self, saved: Tensor | None, fresh: Tensor) -> Tensor:
        """[n, width] each known agent's row of `saved`, or zeros if there is none. New agents keep the `fresh` one."""
        rows = fresh.clone()
        for row, agent in enumerate(self.agents):
            if agent in self.saved_agents:
                rows[row] = 0 if saved is None else saved[self.saved_agents.index(agent)]
        return rows


def heirs(layout: Layout, checkpoint: Path) -> Iterator[Heir]:
    """Each policy starts from the one with its name, or the only one, or the one that its agents had."""
    saved = read.policy(checkpoint)
    theirs = _agents_by_policy(Layout(spec_from_json(saved["spec"]), Grouping(**saved["grouping"]), saved.get("bins")))
    for name, agents in _agents_by_policy(layout).items():
        had = [other for other, members in theirs.items() if len(theirs) == 1 or set(agents) & set(members)]
        if name not in theirs and len(had) != 1:
            raise Refusal(f"init_from: {checkpoint} has no policy {name}, only {', '.join(theirs)}. Use its grouping.")
        source = name if name in theirs else had[0]
        yield Heir(name, agents, list(theirs).index(source), theirs[source])


def weights_for(plan: Plan, folder: Path, say: Callable[[str], None] = lambda _: None) -> dict[str, Tensor]:
    """The saved weights for each of the plan's policies. `say` hears which agents lack an embedding of their own."""
    saved, ours = read.policy(folder), plan.trainer().actors
    if saved["kind"] != "convoy" or head_name(saved["head"]) != head_name(ours.head):
        raise Refusal(f"init_from: {folder} is from another family of algorithms, whose outputs mean something else.")
    tensors = tensor_files.load(folder / WEIGHTS)
    weights: dict[str, Tensor] = {}
    new: list[str] = []
    lost: list[str] = []
    for index, (actor, heir) in enumerate(zip(ours, heirs(ours.layout, folder), strict=True)):
        prefix = f"policies.{heir.source}."
        theirs = {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
        theirs = actor.fitted(theirs)
        fresh, embeddings = actor.state_dict(), theirs.pop(EMBEDDINGS, None)
        for key in (fresh.keys() | theirs.keys()) - {EMBEDDINGS}:
            if key not in theirs or key not in fresh or theirs[key].shape != fresh[key].shape:
                raise Refusal(f"init_from: {key} of policy {heir.name} differs in {folder}. Use its model and spaces.")
        if EMBEDDINGS in fresh:
            theirs[EMBEDDINGS] = heir.own_rows(embeddings, fresh[EMBEDDINGS])
            new += heir.new_agents
        elif embeddings is not None:
            encoder = actor.body.encoder.network
            if len(heir.agents) == 1 and (type(encoder) is Encoder or getattr(encoder, "ends_with_project", False)):
                # An agent that has a policy to itself has no embedding. Its encoder's bias is added in the same place.
                theirs[LAST_BIAS] = theirs[LAST_BIAS] + heir.own_rows(embeddings, torch.zeros_like(embeddings[:1]))[0]
                new += heir.new_agents
            else:
                lost += heir.agents
        weights |= {f"policies.{index}.{key}": tensor for key, tensor in theirs.items()}
    for line in notes_on(new, lost):
        say(line)
    return weights


def notes_on(new: Sequence[str], lost: Sequence[str]) -> Iterator[str]:
    """For the agents that have no saved embedding, and those whose policy has no place for one."""
    if new:
        yield f"Note: init_from keeps each agent's embedding by its id. New, and so untrained: {_some(new)}."
    if lost:
        yield f"Note: init_from drops the saved embeddings, which this model has no place for, of {_some(lost)}."


def _agents_by_policy(layout: Layout) -> dict[str, list[str]]:
    return {policy.name: [str(layout.spec.agents[slot]) for slot in policy.slots] for policy in layout.policies}


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:MOST_NAMES]) + f" and {len(names) - MOST_NAMES} more" * (len(names) > MOST_NAMES)
