"""Whether an environment, a grouping and a model suit one of RLlib's algorithms. It imports no RLlib."""

from contextlib import closing
from dataclasses import dataclass, field, replace

from gymnasium import spaces

from convoy.adapters.build import EnvFactory
from convoy.adapters.random_actions import random_controller
from convoy.cluster.processes import called
from convoy.config.stock import ActionKind, StockConfig
from convoy.data.observations import is_image
from convoy.planning.plan import Plan
from convoy.rllib.stock.translation import PolicySpaces, Translation
from convoy.runs.policy_files import BUILT_IN
from convoy.seeds import borrowed_globals
from convoy_envs.batch_env import Sight
from convoy_envs.refusal import Refusal
from convoy_envs.trees import choice_sizes, leaf_spaces

STEPS_TO_FIND_MASKS = 5


@dataclass(frozen=True)
class StockPlan(Plan):
    obeys_masks: bool = field(default=False, kw_only=True)

    @property
    def algo(self) -> StockConfig:
        assert isinstance(self.config.algo, StockConfig)
        return self.config.algo

    def translation(self) -> Translation:
        return Translation(self.layout(), self.config.model, self.obeys_masks)


def checked(general: Plan) -> StockPlan:
    """Refuse what cannot work, and note what is done to make the rest fit."""
    plan = StockPlan(**vars(general))
    _check_model(plan)
    _check_copies(plan)
    for policy in plan.translation().policies:
        _check_actions(plan, policy)
    obeys_masks = not plan.algo.ignore_masks and _has_masks(plan)
    if obeys_masks and not plan.algo.masked_module:
        raise Refusal(
            f"{plan.env_factory.name} gives action masks, which algo={plan.algo.name} would ignore. "
            "Use algo=rllib_ppo, or algo.ignore_masks=true if the environment accepts illegal actions."
        )
    plan = replace(plan, obeys_masks=obeys_masks)
    policies = plan.translation().policies
    notes = [*plan.notes, *(note for policy in policies for note in _fit_observations(plan, policy))]
    if plan.config.model.normalise_observations:
        notes.append("RLlib's own algorithms do not normalise observations.")
    return replace(plan, notes=notes)


def forbids_something(sight: Sight) -> bool:
    return any(mask is not None and not mask.all() for mask in sight.action_mask or ())


def _check_model(plan: StockPlan) -> None:
    model, name = plan.config.model, plan.algo.name
    if own := [part.target for part in (model.encoder, model.policy) if part.target not in BUILT_IN]:
        raise Refusal(f"algo={name} builds RLlib's networks, not {own[0]}. Use model=auto, or algo=ppo.")
    if model.memory or plan.algo.settings.get("model_config", {}).get("use_lstm"):
        raise Refusal(
            f"algo={name} takes no recurrent network: RLlib has no GRU, and its LSTM fails when an agent sits out "
            "the end of a rollout. Use wrappers=frame_stack with model=auto, or algo=ppo model=gru."
        )


def _check_copies(plan: StockPlan) -> None:
    num_envs, runners = plan.shares.num_envs, plan.shares.runners
    if runners and num_envs % runners:
        fewer = max(count for count in range(1, runners) if num_envs % count == 0)
        raise Refusal(
            f"RLlib gives every runner as many copies, and {num_envs} do not divide among cluster.runners={runners}. "
            f"Use cluster.runners={fewer}, or change env.copies."
        )


def _check_actions(plan: StockPlan, policy: PolicySpaces) -> None:
    algo, layout = plan.algo, policy.layout
    members = [plan.spec.action_spaces[slot] for slot in layout.slots]
    shown = " and ".join(dict.fromkeys(map(str, members)))
    if (kind := _action_kind(policy, members)) not in algo.actions:
        apart = ", or grouping=independent" if any(member != members[0] for member in members) else ""
        raise Refusal(
            f"algo={algo.name} takes {' or '.join(algo.actions)} actions, but those of policy {layout.name} are "
            f"{kind}: {shown}. Use algo=rllib_ppo{apart}."
        )
    if policy.pads_choices and not algo.masked_module:
        raise Refusal(
            f"The agents of policy {layout.name} act in {shown}, and algo={algo.name} cannot mask the surplus "
            "actions. Use grouping=independent, or algo=rllib_ppo."
        )


def _action_kind(policy: PolicySpaces, members: list[spaces.Space]) -> ActionKind:
    if choices := policy.layout.choices:
        return "mixed" if policy.layout.continuous else "discrete" if len(choices) == 1 else "multi_discrete"
    boxes = [leaf for member in members for _, leaf in leaf_spaces(member) if isinstance(leaf, spaces.Box)]
    return "box" if all(box.is_bounded() for box in boxes) else "unbounded_box"


def _fit_observations(plan: StockPlan, policy: PolicySpaces) -> list[str]:
    layout, images, notes = policy.layout, plan.config.model.images, []
    if images == "always" and not policy.sees_image:
        raise Refusal(
            f"RLlib's CNN takes one 2-D or 3-D Box and no action masks, but policy {layout.name} observes "
            f"{layout.observation_space}{' and has masks' if policy.masked_options else ''}. "
            "Use model=mlp, or algo=ppo."
        )
    if not policy.sees_image and any(is_image(leaf, images) for _, leaf in leaf_spaces(layout.observation_space)):
        notes.append("images are flattened, since RLlib's CNN takes one image with nothing beside it.")
    if policy.sees_image and plan.config.model.agent_id and layout.size > 1:
        notes.append("RLlib's CNN sees the image alone, so model.agent_id has no effect.")
    if layout.real_entries is not None:
        notes.append(f"observations are padded to {layout.observation_space.shape}.")
    if layout.pads_actions:
        notes.append("actions are padded, and an agent's surplus ones are never taken.")
    return [f"Policy {layout.name}: {note}" for note in notes]


def _has_masks(plan: Plan) -> bool:
    if not any(map(choice_sizes, plan.spec.action_spaces)):
        return False
    return called(_shows_masks, plan.env_factory, apart=plan.env_factory.one_per_process)


def _shows_masks(env_factory: EnvFactory) -> bool:
    with borrowed_globals([0]), closing(env_factory.batch(1, state=False)) as env:
        control, step = random_controller(env.spec, [0]), env.reset([0])
        for _ in range(STEPS_TO_FIND_MASKS):
            if any(mask is not None for mask in step.sight.action_mask or ()):
                return True
            step = env.step(control(step))
    return False
