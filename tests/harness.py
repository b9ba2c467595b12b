"""Convoy's parts put together without RLlib or a run folder, and rollouts written out by hand."""

import functools

import numpy as np
import torch
from gymnasium import spaces

import convoy
from convoy.config.components import locate
from convoy.config.schema import validate
from convoy.data.batches import ObsBatch
from convoy.data.episodes import EpisodeTracker, means
from convoy.data.grouping import group
from convoy.data.layout import Layout
from convoy.data.rollout import NO_LAST, Rollout, Steps
from convoy.models.player import Player
from convoy.planning.planner import make_plan
from convoy.sampling.worker import RolloutWorker
from convoy_envs.batch_env import EnvSpec


@functools.cache
def config_of(*overrides):
    return validate(convoy.compose(*overrides))


@functools.cache
def plan_for(*overrides):
    return make_plan(config_of(*overrides))


class Lab:
    """A trainer and a rollout worker for a command line."""

    def __init__(self, *overrides):
        self.plan = plan_for(*overrides, "cluster.compile=false")
        self.trainer, self.worker = self.plan.trainer().start(), RolloutWorker(self.plan)
        self.env_steps = 0

    def sample(self):
        rollout, _ = self.worker.sample(self.trainer.actors.state_dict(), self.env_steps)
        self.env_steps += self.plan.config.algo.batch_size
        return rollout

    def iterate(self):
        env_steps = self.env_steps
        return self.trainer.update(self.sample(), env_steps)

    def greedy(self, episodes=16):
        env = self.plan.env_factory.batch(episodes)
        player, tracker = Player(self.trainer.actors, episodes), EpisodeTracker(episodes, len(env.spec.agents))
        step, played = env.reset(range(1000, 1000 + episodes)), {}
        while len(played) < episodes:
            step = env.step(player(step))
            played = tracker.record(step) | played
        return means(list(played.values()), self.plan.grouping)

    def learns(self, goal, env_steps):
        """Whether the greedy return reaches `goal` within `env_steps`."""
        while self.env_steps < env_steps:
            self.iterate()
            if self.greedy()["return"] >= goal:
                return True
        return False


class Recorder(torch.nn.Module):
    """In place of a loss."""

    def forward(self, batch, env_steps):
        self.batch = batch
        return {}


def descend(learner, sequences):
    """The gradient of one step of Q-learning. It is here so that a remote learner can import it."""
    trainer = learner.trainer
    trainer.optimiser.step(trainer.loss_terms(sequences, 0), lr=0)
    return trainer.optimiser.gradient


def steady_noise(head, scores):
    """In place of `SquashedHead.uniform_noise`."""
    return scores.new_full((*scores.shape[:-1], head.options + head.continuous + 1), 0.7)


def simple_spec(agents, options=2, **traits):
    """Agents that see one number and choose among `options`."""
    box = spaces.Box(-np.inf, np.inf, (1,))
    return EnvSpec(list(range(agents)), [box] * agents, [spaces.Discrete(options)] * agents, **traits)


def layout_for(spec, *overrides):
    config = config_of(*overrides)
    return Layout(spec, group(config.grouping, spec.agents), getattr(config.algo, "bins", None))


def trainer_for(spec, *overrides):
    config = config_of(*overrides)
    torch.manual_seed(0)
    return locate(config.algo.target, "algo")(layout_for(spec, *overrides), config.model, config.algo).start()


def written_rollout(*lives, reward, obs=None, last_obs=(), action=None, episode_end=(), options=2):
    """One copy with one policy. Each agent's life is a string with a letter for each frame and a sign for each step.

    ObsBatch: `A` acts, `w` waits, `.` is absent. Steps: `-` goes on, `x` terminates, `|` truncates.
    `reward`, `action` and `obs` have a row for each agent; `last_obs` has one for each step that truncates.
    """

    def flags(marks, start):
        return torch.tensor([[mark in marks for mark in life[start::2]] for life in lives]).T[:, None]

    def rows(values):
        return torch.tensor(values, dtype=torch.float32).T[:, None]

    def frames(obs, alive, acting):
        mask = torch.ones(*alive.shape, options, dtype=torch.bool)
        return ObsBatch((obs[..., None],), (mask,), (torch.zeros(*alive.shape, 0),), None, alive, acting, ~alive)

    alive, truncated, reward = flags("Aw", 0), flags("|", 1), rows(reward)
    ended = torch.tensor([step in episode_end for step in range(len(reward))])[:, None]
    truncating = truncated.any(-1)
    steps = Steps(
        ((torch.zeros_like(reward) if action is None else rows(action))[..., None],),
        torch.zeros_like(reward),
        reward,
        flags("x", 1),
        truncated,
        ended,
        torch.where(truncating, truncating.cumsum(0) - 1, NO_LAST),
        torch.zeros_like(ended),
    )
    last_alive = (alive[:-1] & ~steps.terminated)[truncating]
    last = torch.tensor(last_obs, dtype=torch.float32) if last_obs else torch.zeros(last_alive.shape)
    seen = torch.zeros(alive.shape) if obs is None else rows(obs)
    return Rollout(frames(seen, alive, flags("A", 0)), steps, frames(last, last_alive, last_alive))
