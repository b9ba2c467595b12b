"""Convoy's own algorithms, as the training loop drives them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from convoy.adapters.calls import EnvCall
from convoy.cluster import devices
from convoy.planning.engine import Iteration
from convoy.planning.plan import Plan
from convoy.rllib.algorithm import ConvoyAlgorithm, ConvoyConfig
from convoy.rllib.learner import ConvoyLearner
from convoy.runs import console, heirs, policy_files, tensor_files
from convoy.runs.tensor_files import LEARNER_FILE

POOL_FILE = "pool.safetensors"


class TrainerEngine:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.algorithm = ConvoyAlgorithm(ConvoyConfig().following(plan))
        self.device = self.algorithm.on_first_learner(lambda learner: devices.describe(learner.device))

    @property
    def mid_update(self) -> bool:
        return bool(self.algorithm.mid_update)

    def iterate(self) -> Iteration:
        self.algorithm.train()
        return self.algorithm.latest

    def save_policy(self, folder: Path) -> None:
        policy_files.save(folder, self.plan, self.algorithm.on_first_learner(ConvoyLearner.actor_weights))

    def save_learner(self, folder: Path) -> None:
        tensor_files.save(folder / LEARNER_FILE, self.algorithm.on_first_learner(ConvoyLearner.snapshot))
        if self.algorithm.league.members:
            tensor_files.save(folder / POOL_FILE, self.algorithm.league.state())
        if self.plan.config.checkpoint.replay:
            for rank, contents in enumerate(self.algorithm.on_learners(ConvoyLearner.replay_contents)):
                if contents is not None:
                    tensor_files.save_rollout(folder / f"replay-{rank}.safetensors", contents)

    def restore(self, folder: Path, env_steps: int) -> None:
        algorithm, learners = self.algorithm, max(self.plan.config.cluster.learners, 1)
        algorithm.on_learners(ConvoyLearner.restore, [(tensor_files.load(folder / LEARNER_FILE),)] * learners)
        algorithm.env_steps = env_steps
        if (folder / POOL_FILE).exists():
            algorithm.league.restore(tensor_files.load(folder / POOL_FILE))
        files = sorted(folder.glob("replay-*.safetensors"), key=lambda file: int(file.stem.partition("-")[2]))
        replays = [tensor_files.load_rollout(file, self.plan.layout()) for file in files]
        # Each learner gets its own replay back, unless their number has changed.
        for shares in [replays] if len(replays) == learners else map(algorithm.shares_of, replays):
            algorithm.on_learners(ConvoyLearner.remember, [(share,) for share in shares])

    def adopt_policy(self, folder: Path) -> None:
        weights = heirs.weights_for(self.plan, folder, console.say)
        self.algorithm.on_learners(lambda learner: learner.trainer.adopt(weights))

    def call_envs(self, calls: Sequence[EnvCall]) -> list[Any]:
        return self.algorithm.call_envs(calls)

    def close(self) -> None:
        self.algorithm.stop()
