"""Gathers a run's diagnosis, with the likeliest cause first. A wrong cause is worse than none."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from convoy.cluster.watchdog import watchdog
from convoy.diagnosis import from_logs, from_play
from convoy.diagnosis.finding import Finding
from convoy.diagnosis.history import History
from convoy.diagnosis.trials import TimeIsUp, Trials
from convoy.evaluation.contenders import Contender
from convoy.evaluation.evaluator import without_window
from convoy.planning.plan import Plan
from convoy.runs import console
from convoy.runs.folder import RunFolder
from convoy.seeds import borrowed_globals

FEWEST_ENV_STEPS = 2000  # a shorter run only shows that its set-up works
SLOWEST = 1000  # env steps a second, in one copy; below it, there is no time to play enough
FEWEST_COPIES, MOST_COPIES, STEPS_OF_A_ROUND = 12, 64, 4000
SECONDS_TO_BUILD = 2.0


@dataclass
class _Play:
    findings: list[Finding] = field(default_factory=list)
    is_beaten: bool = False  # by a simple controller
    is_unsurpassed: bool = False  # no episode of any controller had more than the policy's mean


def diagnose(plan: Plan, folder: RunFolder, summary: dict[str, Any], plays: bool = True) -> list[dict[str, Any]]:
    """Print the findings, and return them as `summary.json` holds them."""
    history = History(plan.config, folder.path, summary)
    findings = [it for it in _findings(plan, folder, history, plays) if it]
    for finding in findings:
        console.say(f"Diagnosis: {finding.cause}. {finding.evidence}")
        console.say(f"  Try: {' '.join(finding.overrides)}")
    return [finding.as_data() for finding in findings]


def _findings(plan: Plan, folder: RunFolder, history: History, plays: bool) -> list[Finding | None]:
    if history.has_diverged:
        return [from_logs.large_updates(history, falls_short=True)]
    # Between opponents, the return says nothing of strength. From a dataset, there are no training episodes.
    if history.summary.get("env_steps", 0) < FEWEST_ENV_STEPS or plan.grouping.is_competitive or plan.config.dataset:
        return []
    if history.summary.get("stopped_by") == "return":
        return []
    if finding := from_logs.no_reward(history):
        return [finding]
    play = _Play()
    if plays and folder.checkpoints.folders() and not plan.env_factory.one_per_process:
        try:
            _play(plan, folder, history, play)
        except Exception as error:  # the run's results stand, whatever its environment does in other play
            console.say(f"Note: the diagnosis could not play the environment, and has only the logs: {error}")
    falls_short = history.is_no_better_than_random or history.has_fallen_back or play.is_beaten
    if play.is_unsurpassed and not falls_short:
        return []
    found = [from_logs.large_updates(history, falls_short), *play.findings, from_logs.still_rising(history)]
    if any(found) or not falls_short:
        return found
    return [from_logs.small_updates(history) or from_logs.collapsed_exploration(history)]


def _play(plan: Plan, folder: RunFolder, history: History, play: _Play) -> None:
    with _trials(plan, folder, history) as trials, suppress(TimeIsUp):
        if trials is None:
            return
        trials.allow()
        ours = trials.play(trials.policy)
        trials.allow()
        random = trials.play(from_play.at_random)
        try:
            trials.allow()
            if finding := from_play.late_rewards(trials, ours, random, history.is_no_better_than_random):
                play.findings.append(finding)
                return
            trials.allow()
            if finding := from_play.fixed_roles(trials, ours):
                play.findings.append(finding)
            elif ours.mean >= trials.highest - 1e-6 * abs(trials.highest):
                play.is_unsurpassed = True
            else:
                trials.allow()
                play.findings += from_play.missing_senses(trials, ours)
        finally:
            play.is_beaten = any(other.beats(ours) for other in trials.played)


@contextmanager
def _trials(plan: Plan, folder: RunFolder, history: History) -> Iterator[Trials | None]:
    """None if the environment is too slow for them."""
    lengths = history.series("train/length")
    copies = int(np.clip(STEPS_OF_A_ROUND / lengths.max(initial=1), FEWEST_COPIES, MOST_COPIES))
    speed = history.series("time/sample")
    if len(speed) and plan.config.algo.batch_size / speed.min() < SLOWEST:
        yield None
        return
    # If training has led away from its best policy, the cause shows in the latest one.
    checkpoint = folder.checkpoints.named("latest" if history.has_fallen_back else "best", "checkpoint")
    env_factory = without_window(plan.env_factory).at(first_copy=plan.shares.num_envs)
    with watchdog(plan.config.limits.hang_seconds), borrowed_globals([0]), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        started = time.monotonic()
        env_factory.batch(1, state=False).close()
        if (copies := min(copies, int(SECONDS_TO_BUILD / max(time.monotonic() - started, 1e-6)))) < FEWEST_COPIES:
            yield None
            return
        with closing(env_factory.for_evaluation(copies)) as env:
            policy = Contender(checkpoint.folder, checkpoint.plays_greedily(plan.config.eval.greedy)).opened(env.spec)
            yield Trials(plan, env, policy)
