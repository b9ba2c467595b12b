"""Convoy's own algorithms, as the training loop drives them."""

from pathlib import Path

import ray
import torch

from convoy.algorithms.rollout import Rollout
from convoy.engine import Iteration
from convoy.errors import Diverged
from convoy.plan import Plan
from convoy.rllib.algorithm import ConvoyAlgorithm, ConvoyConfig
from convoy.rllib.learner import DenseLearner
from convoy.runs import policy_files, tensor_files
from convoy_envs.refusal import Refusal

LEARNER_FILE = "learner.safetensors"


class DenseEngine:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.algorithm = ConvoyAlgorithm(ConvoyConfig().following(plan))

    @property
    def mid_update(self) -> bool:
        return bool(self.algorithm.mid_update)

    def iterate(self) -> Iteration:
        try:
            self.algorithm.train()
        except Exception as error:
            # Tune wraps whatever a step raises, and Ray whatever a remote learner raises.
            cause = error.__cause__ if type(error).__name__ == "StartTraceback" and error.__cause__ else error
            if isinstance(cause, ray.exceptions.RayTaskError) and isinstance(cause.cause, Diverged | Refusal):
                cause = cause.cause
            raise cause from cause.__cause__
        return self.algorithm.latest

    def save_policy(self, folder: Path) -> None:
        weights = self.algorithm.on_learners(DenseLearner.actor_weights)[0]
        policy_files.save(folder, self.plan, weights)

    def save_learner(self, folder: Path) -> None:
        def snapshot(learner: DenseLearner) -> object:
            return learner.trainer.snapshot() if learner.trainer.peers.rank == 0 else None

        (state,) = filter(None, self.algorithm.on_learners(snapshot))
        tensor_files.save(folder / LEARNER_FILE, state)
        if self.plan.config.checkpoint.replay:
            for rank, contents in enumerate(self.algorithm.on_learners(_replay_contents)):
                if contents is not None:
                    tensor_files.save_rollout(folder / f"replay-{rank}.safetensors", contents)

    def restore(self, folder: Path, env_steps: int) -> None:
        state = tensor_files.load(folder / LEARNER_FILE)
        self.algorithm.on_learners(lambda learner: learner.trainer.restore(state))
        self.algorithm.env_steps = env_steps
        if not hasattr(self.plan.config.algo, "replay_size"):
            return
        for file in sorted(folder.glob("replay-*.safetensors")):
            shares = self.algorithm.shares_of(tensor_files.load_rollout(file, self.plan.layout()))
            self.algorithm.on_learners(lambda it, shares=shares: it.trainer.replay.add(shares[it.trainer.peers.rank]))  # type: ignore[misc]

    def adopt_policy(self, folder: Path) -> None:
        weights = policy_files.weights_for(self.plan, folder)
        self.algorithm.on_learners(lambda learner: learner.trainer.adopt(weights))

    def close(self) -> None:
        self.algorithm.stop()


@torch.no_grad()
def _replay_contents(learner: DenseLearner) -> Rollout | None:
    replay = getattr(learner.trainer, "replay", None)
    return None if replay is None else replay.contents()
