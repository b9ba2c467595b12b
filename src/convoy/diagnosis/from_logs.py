"""The causes that show in a run's metrics."""

import math
from typing import Any

import numpy as np

from convoy.config.algorithms import TrainerConfig
from convoy.config.compose import compose
from convoy.config.schema import validate
from convoy.diagnosis.finding import Finding, longer
from convoy.diagnosis.history import History, noise_of
from convoy_envs.refusal import Refusal

FEWEST_ITERATIONS = 4
RARELY = 0.1  # of the iterations
STEPS_TO_EXPLORE = 200_000
HIGH_KL = 0.3  # PPO's usual steps have a tenth of it at most
HIGH_VALUE = 5  # times what rewards of the usual size could add up to
COLLAPSED = 0.03  # of the first entropy
HIGH_RATE, LOW_RATE = 5, 0.03  # times the algorithm's default
RISE = 0.08  # of the whole gain, in the last quarter


def no_reward(history: History) -> Finding | None:
    returns, config = history.series("train/return"), history.config
    if not len(returns):
        return None
    lowest, scores = returns.min(), [history.result.get("return")]
    others = int((~np.isclose(returns, lowest, atol=1e-9, rtol=1e-6)).sum())
    if others > RARELY * len(returns) or not np.allclose([it for it in scores if it is not None], lowest, 1e-6, 1e-9):
        return None
    by_agent, random = history.result.get("returns", {}).values(), history.random.get("return", min(lowest, 0))
    # Rewards may cancel between agents, or the run may have begun with a policy that earns them all.
    if min(by_agent, default=0) < 0 < max(by_agent, default=0) or lowest > random + 1e-6 * abs(random):
        return None
    often = f"{len(returns) - others} of {len(returns)}" if others else f"all {len(returns)}"
    evidence = (
        f"The training episodes had a return of {lowest:.4g} in {often} iterations, so nothing told good actions "
        "from bad ones. Check that the environment pays, or reward novelty."
    )
    bonus = ["algo.shaping._target_=convoy.algorithms.shaping.RND"]
    if not isinstance(config.algo, TrainerConfig):
        bonus.insert(0, "algo=ppo")
    elif config.algo.shaping:
        bonus = []
    elif not config.algo.target.startswith("convoy."):  # its file may lack the key
        bonus = [f"+{bonus[0]}"]
    cause = ("a reward was hardly ever seen" if others else "no reward was ever seen") + ", but a constant one" * bool(
        lowest
    )
    return Finding(cause, evidence, [*bonus, *longer(config, 2, STEPS_TO_EXPLORE)])


def large_updates(history: History, falls_short: bool) -> Finding | None:
    """A run can survive large updates. Unless it is known to fall short, only the plainest case counts."""
    if not isinstance(algo := history.config.algo, TrainerConfig):
        return None
    ours, usual = _step_sizes(algo), _step_sizes(_defaults_of(algo))
    high = [key for key in ours if key.endswith("lr") and ours[key] >= HIGH_RATE * usual.get(key, math.inf)]
    signs = [f"Training diverged: {history.summary.get('error')}"] * history.has_diverged
    if (kl := history.series("kl").max(initial=0)) > HIGH_KL:
        signs.append(f"One iteration moved the policy by a KL divergence of {kl:.3g}, where 0.03 is usual.")
    most = HIGH_VALUE / max(1 - algo.gamma, 1 / history.series("train/length").max(initial=1))
    if algo.standardise_rewards and (value := np.abs(history.series("q_value")).max(initial=0)) > most:
        signs.append(f"The values diverged to {value:.3g} times a usual reward, which no episode can earn.")
    if high and (collapse := _collapse(history)):
        signs.append(collapse)
    if high and (signs or history.has_fallen_back or history.is_no_better_than_random):
        signs += [f"algo.{key}={ours[key]:g} is {ours[key] / usual[key]:.0f} times its default." for key in high]
    if not signs or not (falls_short or (high and kl > 10 * HIGH_KL)):
        return None
    smaller = {key: usual[key] for key in ours if ours[key] > usual.get(key, math.inf)} or {"lr": ours["lr"] / 4}
    return Finding("the updates are too large", " ".join(signs), [f"algo.{key}={it:g}" for key, it in smaller.items()])


def small_updates(history: History) -> Finding | None:
    """Ask only if the run falls short for no other known cause."""
    if not isinstance(algo := history.config.algo, TrainerConfig):
        return None
    if 0 <= (stored := history.series("replay_steps").max(initial=-1)) < (warmup := getattr(algo, "warmup", 0)):
        evidence = f"The replay held {stored:,.0f} env steps, and updates begin at algo.warmup={warmup}."
        return Finding("the budget ended before the first update", evidence, longer(history.config, 4, 10 * warmup))
    ours, usual = _step_sizes(algo)["lr"], _step_sizes(_defaults_of(algo)).get("lr", 0)
    if ours > LOW_RATE * usual:
        return None
    evidence = f"The return is not rising, and algo.lr={ours:g} is far below its default."
    return Finding("the updates are too small", evidence, [f"algo.lr={usual:g}"])


def collapsed_exploration(history: History) -> Finding | None:
    """Ask only if the run falls short for no other known cause, since a policy that is right has no entropy either."""
    if not hasattr(algo := history.config.algo, "entropy") or not (evidence := _collapse(history)):
        return None
    lr, entropy = _step_sizes(algo)["lr"], max(value for _, value in algo.entropy.root)
    overrides = [f"algo.lr={lr / 4:g}", f"algo.entropy={max(10 * entropy, 0.1):g}", *longer(history.config, 2)]
    return Finding("exploration collapsed", evidence, overrides)


def still_rising(history: History) -> Finding | None:
    curve, config = history.curve("train/return"), history.config
    if len(curve) < FEWEST_ITERATIONS or history.summary.get("stopped_by") in (None, "return"):
        return None
    returns, noise = curve[:, 1], noise_of(curve[:, 1])

    def rise(parts: int) -> float:
        """From the last part but one to the last, if that is beyond the noise."""
        size = max(len(returns) // parts, 1)
        gain = returns[-size:].mean() - returns[-2 * size : -size].mean()
        return float(gain) if gain > 2 * noise * math.sqrt(2 / size) else 0.0

    last = returns[-(len(returns) // 4) :].mean()
    gain, eighth = last - returns[0], max(len(returns) // 8, 1)
    has_levelled = returns[-eighth:].mean() - returns[-2 * eighth : -eighth].mean() < RISE / 4 * gain - noise
    if gain <= 4 * noise or rise(4) <= RISE * gain or has_levelled or _had_got_there(history):
        return None
    evidence = (
        f"The training return rose by {rise(4):.4g} to {last:.4g} in the last quarter of the run, "
        f"which is {rise(4) / gain:.0%} of all that it has gained."
    )
    return Finding("the budget ended while the return was still rising", evidence, longer(config, 4))


def _had_got_there(history: History) -> bool:
    """Whether an earlier evaluation was as good as the last. Then only the exploration has been fading."""
    steps, scores = history.curve("selection/return").T
    earlier = scores[steps <= 0.75 * steps.max(initial=0)]
    return bool(len(earlier)) and earlier.max() >= scores[-1] - 0.02 * abs(
        scores[-1] - history.series("train/return")[0]
    )


def _collapse(history: History) -> str | None:
    """Of choices. A continuous action's entropy has no floor."""
    steps, entropy = history.curve("entropy").T
    if len(entropy) < FEWEST_ITERATIONS or entropy.min() < 0:
        return None
    early = (entropy < COLLAPSED * max(entropy[0], math.log(2))) & (steps <= steps[-1] / 2)
    if not early.any():
        return None
    return f"Exploration collapsed: the entropy was {entropy[early][0]:.2g} after {steps[early][0]:,.0f} env steps."


def _step_sizes(algo: Any) -> dict[str, float]:
    """The settings that make updates larger as they grow. A schedule counts with its highest value."""
    keys = "lr", "actor_lr", "critic_lr", "clip", "epochs", "max_grad_norm", "target_rate"
    given = {key: value for key in keys if (value := getattr(algo, key, None)) is not None}
    return {key: max(it for _, it in value.root) if hasattr(value, "root") else value for key, value in given.items()}


def _defaults_of(algo: TrainerConfig) -> Any:
    try:
        return validate(compose("use_tuned=false", f"algo={algo.name}")).algo
    except Refusal:  # its file is not in this project
        return None
