"""The causes that show in play. Each is named only if a simple controller that lacks it beats the policy."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from convoy.adapters.random_actions import random_controller
from convoy.config.algorithms import TrainerConfig
from convoy.config.schema import Config
from convoy.data.seats import seated
from convoy.diagnosis.finding import Finding, longer
from convoy.diagnosis.history import Series
from convoy.diagnosis.probes import ALONE, HISTORY, IDENTITY, TEAMMATES, Probes, features
from convoy.diagnosis.trials import Maker, Played, TimeIsUp, Trials, held
from convoy_envs.batch_env import BatchEnv, Controller, EnvSpec
from convoy_envs.trees import choice_sizes

MOST_LEVELS, MOST_KINDS = 3, 3
SEEN_SHARE = 0.3  # of a gain, at most, that the discount leaves
BETTER_FIT, MUCH_BETTER_FIT = 0.95, 0.8  # of the unexplained variance that a probe with the observation alone has
OWN_SHARE = 0.5  # of its gain over the policy, that such a probe must lack
STEPS_TO_TRY = 100_000


def at_random(env: BatchEnv, seeds: Sequence[int]) -> Controller:
    return random_controller(env.spec, seeds)


def late_rewards(trials: Trials, ours: Played, random: Played, has_failed: bool) -> Finding | None:
    config = trials.plan.config
    gamma = getattr(config.algo, "gamma", None) or getattr(config.algo, "settings", {}).get("gamma", 0.99)
    horizon = 1 / max(1 - gamma, 1e-9)

    def discounted(played: Played) -> float:
        return played.weighted(lambda steps: gamma**steps)

    def early(played: Played) -> float:
        return played.weighted(lambda steps: 1.0 * (steps < horizon / 2))

    for name, other in _simple_plays(trials, ours, random, horizon):
        gain, seen, at_once = (measure(other) - measure(ours) for measure in (lambda it: it.mean, discounted, early))
        if other.beats(ours) and seen < SEEN_SHARE * gain and at_once <= 0.01 * gain and _lasts(ours, other, horizon):
            evidence = (
                f"{name} has a return of {other.mean:.4g}, and the policy {ours.mean:.4g}. Discounted by "
                f"algo.gamma={gamma:g}, they have {discounted(other):.4g} and {discounted(ours):.4g}."
            )
            return _further_sight(config, evidence, other)
    sizes = Played(np.abs(random.reward))
    if (
        has_failed
        and sizes.mean
        and discounted(sizes) < sizes.mean * SEEN_SHARE / 3
        and early(sizes) < 0.01 * sizes.mean
    ):
        share = discounted(sizes) / sizes.mean
        return _further_sight(config, f"algo.gamma={gamma:g} leaves {share:.2%} of the rewards of random play.", sizes)
    return None


def _lasts(ours: Played, other: Played, horizon: float) -> bool:
    """Unless the other's first rewards are lower, the gain must come at few steps. A long life gains at all."""
    longest = max(ours.reward.shape[1], other.reward.shape[1])
    first, second = (np.pad(it.reward.mean(0), (0, longest - it.reward.shape[1])) for it in (ours, other))
    has_a_price = (second - first)[: math.ceil(horizon)].sum() < 0
    return bool(has_a_price or (other.reward[:, : math.ceil(horizon / 2)] <= 0).all())


def _simple_plays(trials: Trials, ours: Played, random: Played, horizon: float) -> Iterator[tuple[str, Played]]:
    yield "Random play", random
    with suppress(TimeIsUp):  # long episodes may leave no time, and they are where rewards come late
        for level in _levels(trials.env.spec):
            yield "Always taking one action", (always := trials.play(_holding(level)))
            if max(it.reward.shape[1] for it in (ours, random, always)) > horizon / 2:
                yield "The policy with another first action", trials.play(_beginning_with(level, trials.policy))


def _further_sight(config: Config, evidence: str, late: Played) -> Finding:
    weights = np.abs(late.reward).sum(0)
    delay = max(int(np.searchsorted(weights.cumsum(), 0.9 * weights.sum())), 2)
    gamma = 1 - 10.0 ** -math.ceil(math.log10(4 * delay))
    if not isinstance(config.algo, TrainerConfig):
        overrides = [f"algo.settings.gamma={gamma:g}"]
    else:
        traces = [f"algo.{key}=0.99" for key in ("gae_lambda", "td_lambda") if hasattr(config.algo, key)]
        overrides = [f"algo.gamma={gamma:g}", *traces]
    evidence += f" The rewards come up to {delay} steps after an episode's start."
    return Finding(
        "rewards come later than the discount can see", evidence, [*overrides, *longer(config, 1, 1000 * delay)]
    )


def fixed_roles(trials: Trials, ours: Played) -> Finding | None:
    """Looks for an action for each agent to keep, among agents that see the same."""
    spec, config = trials.env.spec, trials.plan.config
    if not _are_nameless(trials) or not _look_alike(trials):
        return None
    generator, levels = np.random.default_rng(0), _levels(spec, most=8)
    tried: list[tuple[float, Series]] = []
    for _ in range(4):
        drawn = generator.choice(levels, (trials.env.copies, len(spec.agents)))
        returns = trials.play(_holding(drawn), fresh=2).returns.reshape(-1, len(drawn)).mean(0)
        tried += zip(returns, drawn, strict=True)
    best = trials.play(_holding(max(tried, key=lambda entry: entry[0])[1]))
    if not best.beats(ours):
        return None
    alike = max((trials.play(_holding(level)) for level in levels), key=lambda played: played.mean)
    if not _owes_its_gain(best, alike, ours):
        return None
    evidence = (
        f"Agents who see the same earn {best.mean:.4g} if each keeps to an action of its own, and at most "
        f"{alike.mean:.4g} if all keep to one. The policy earns {ours.mean:.4g}."
    )
    return _with_more_senses(IDENTITY, config, evidence, best)


def missing_senses(trials: Trials, ours: Played) -> Iterator[Finding]:
    """What a probe needs beyond the observation, and the policy does not get."""
    config, spec = trials.plan.config, trials.env.spec
    actor = next(iter(getattr(trials.policy.policy, "actors", ())), None)
    hears = not getattr(actor, "independent", False)  # RLlib's own cannot be made to
    lacks = {
        IDENTITY: _are_nameless(trials),
        HISTORY: not config.model.memory,
        TEAMMATES: not hears and len(spec.agents) > 1 and len(trials.plan.grouping.policies) == 1,
    }
    has = [ALONE, *(name for name, is_lacking in lacks.items() if not is_lacking)]
    senses: dict[str, Sequence[str]] = {name: [*has, name] for name in lacks if lacks[name]}
    if not senses or len(spec.kinds) > MOST_KINDS:
        return
    senses[ALONE] = has
    probes = Probes(trials, senses, trials.policy)

    @cache
    def played_by(name: str, refits: bool) -> Played:
        """To refit a probe to its own play is a second step of policy iteration, which fine control needs."""
        player = probes.player(name)
        if refits:
            trials.allow()
            player = Probes(trials, {name: senses[name]}, player).player(name)
        return trials.play(player)

    errors = {name: probes.relative_error(name) for name in senses if name != ALONE}
    tries = [(name, False) for name in errors if errors[name] <= BETTER_FIT]
    tries += [(name, True) for name in errors if errors[name] <= MUCH_BETTER_FIT][:1]
    for name, refits in tries:
        if not (played := played_by(name, refits)).beats(ours):
            continue
        plain = max(played_by(ALONE, False), played_by(ALONE, refits), key=lambda it: it.mean)
        if _owes_its_gain(played, plain, ours):
            sense = {HISTORY: "history", IDENTITY: "identity", TEAMMATES: "teammates' observations"}[name]
            evidence = (
                f"A probe that also gets an agent's {sense} predicts {probes.explained[name]:.0%} of the variance of "
                f"its next rewards, and one without that {max(probes.explained[ALONE], 0):.0%}. Acting on them earns "
                f"{played.mean:.4g} and {plain.mean:.4g}, and the policy earns {ours.mean:.4g}."
            )
            yield _with_more_senses(name, config, evidence, played)
            return


def _owes_its_gain(played: Played, plain: Played, ours: Played) -> bool:
    return played.beats(plain) and played.mean - plain.mean >= OWN_SHARE * (played.mean - ours.mean)


def _with_more_senses(name: str, config: Config, evidence: str, played: Played) -> Finding:
    budget, is_plain = longer(config, 1, STEPS_TO_TRY), config.model.name in ("auto", "mlp")
    if name == IDENTITY:
        cause = "agents share weights and need different roles, but cannot tell themselves apart"
        return Finding(cause, evidence, ["model.agent_id=true", *budget])
    if name == TEAMMATES:
        cause = "the observations hide what is needed, which a teammate sees"
        return Finding(cause, evidence, ["model=agent_attention", *budget])
    overrides = ["model=gru" if is_plain else "model.memory=64"]
    if isinstance(algo := config.algo, TrainerConfig):
        overrides.append("model.last_action=true")
        if algo.sequence_length < (length := played.reward.shape[1]) <= 64:
            overrides.append(f"algo.sequence_length={2 ** math.ceil(math.log2(length))}")
    return Finding(
        "the observations hide what is needed, so the policy needs a memory", evidence, [*overrides, *budget]
    )


def _are_nameless(trials: Trials) -> bool:
    """Whether some agents share a policy, and could be given ids."""
    plan = trials.plan
    shares = max(map(len, plan.grouping.policies.values())) > 1
    return shares and not plan.config.model.agent_id and not (plan.spec.anonymous or plan.spec.many_tasks)


def _look_alike(trials: Trials) -> bool:
    """Whether two agents mostly begin an episode with the same observation."""
    step = trials.env.reset(range(trials.env.copies))
    seen = (features(obs, it.observation_space) for it, obs in zip(trials.env.spec.kinds, step.sight.obs, strict=True))
    return any(np.mean([len(copy.unique(dim=0)) < len(copy) for copy in kind]) > 0.5 for kind in seen)


def _levels(spec: EnvSpec, most: int = MOST_LEVELS) -> list[float]:
    """For `held`: the middle of each option's share, or of a few."""
    options = min(max(max(choice_sizes(it.action_space), default=most) for it in spec.kinds), most)
    return [(option + 0.5) / options for option in range(options)]


def _holding(levels: Series | float) -> Maker:
    return lambda env, seeds: lambda step: held(env.spec, step, levels)


def _beginning_with(level: float, policy: Maker) -> Maker:
    def make(env: BatchEnv, seeds: Sequence[int]) -> Controller:
        control = policy(env, seeds)
        return lambda step: seated(env.spec, step.first, held(env.spec, step, level), control(step))

    return make
