"""One of RLlib's own algorithms, as the training loop drives it.

RLlib takes seconds to import, so it is imported only after the checks that do without it.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from convoy.cluster import devices
from convoy.cluster.ray_session import ray_session
from convoy.errors import Diverged
from convoy.planning.engine import Iteration
from convoy.planning.plan import Plan
from convoy.rllib.logdir import WithoutLogdir
from convoy.rllib.stock import saved
from convoy.rllib.stock.checks import StockPlan, checked
from convoy.runs import console
from convoy.seeds import Stream, derive
from convoy_envs.refusal import Refusal

CHECKPOINT = "rllib"  # the folder that `Algorithm.save_to_path` fills
LEARNERS_MODULES = Path(CHECKPOINT, "learner_group", "learner", "rl_module")
_BOOKKEEPING = ("num_", "weights_seq_no", "module_train_batch_size", "diff_num_grad", "last_target_update")


class StockEngine:
    @staticmethod
    def fit(plan: Plan) -> StockPlan:
        fitted = checked(plan)
        from convoy.rllib.stock.settings import check_settings

        check_settings(fitted)
        return fitted

    @staticmethod
    def check_origin(plan: StockPlan, folder: Path) -> None:
        from convoy.rllib.stock.settings import algorithm_config

        ours = algorithm_config(plan).get_multi_rl_module_spec(inference_only=False).build()
        saved.weights_for(plan, folder, folder.absolute() / LEARNERS_MODULES, ours.get_state())

    def __init__(self, plan: StockPlan) -> None:
        import ray

        from convoy.rllib.placement import placing_learners
        from convoy.rllib.stock.runner import StockRunner
        from convoy.rllib.stock.settings import algorithm_config, quieten_rllib

        self.plan, self.mid_update = plan, False
        quieten_rllib()
        torch.set_num_threads(plan.config.cluster.threads)
        config = algorithm_config(plan).env_runners(env_runner_cls=StockRunner)
        config.algo_class = type(config.algo_class.__name__, (WithoutLogdir, config.algo_class), {})
        with ExitStack() as stack:
            if not ray.is_initialized():  # even with no runners, RLlib puts its config in Ray's object store
                stack.enter_context(ray_session(plan.config.cluster, 1))
            with placing_learners(plan.config.cluster):
                self.algorithm = config.build_algo()
            stack.callback(self.algorithm.stop)
            self._resources = stack.pop_all()
        self.device = self._about_the_device(devices.describe)
        self._start_from(env_steps=0)

    def iterate(self) -> Iteration:
        self.mid_update = True
        result = self._train()
        if not all(np.isfinite(array).all() for module in self._weights().values() for array in module.values()):
            raise Diverged("An update has left non-finite weights. Lower the learning rate in algo.settings.")
        self.mid_update = False
        collected = self.algorithm.env_runner_group.foreach_env_runner(lambda runner: runner.collect())
        episodes = [episode for _, ended in collected for episode in ended]
        metrics = _metrics(result.get("learners", {}))
        if self.plan.config.cluster.gpus_per_learner:
            metrics[devices.PEAK_MEMORY] = self._about_the_device(devices.peak_memory)
        return Iteration(sum(steps for steps, _ in collected), episodes, metrics)

    def save_policy(self, folder: Path) -> None:
        modules = self.algorithm.env_runner.module
        modules.set_state(self._weights())  # an asynchronous algorithm's runners lag
        saved.save(folder, self.plan, modules)

    def save_learner(self, folder: Path) -> None:
        self.algorithm.metrics.stats.pop("replay_buffer", None)  # RLlib cannot save metrics by integer agent ids
        self.algorithm.save_to_path(folder.absolute() / CHECKPOINT)

    def restore(self, folder: Path, env_steps: int) -> None:
        self.algorithm.restore_from_path(str(folder.absolute() / CHECKPOINT))
        self._start_from(env_steps)

    def adopt_policy(self, folder: Path) -> None:
        weights = saved.weights_for(
            self.plan, folder, folder.absolute() / LEARNERS_MODULES, self._weights(), console.say
        )
        self.algorithm.learner_group.set_weights(weights)
        self._start_from(env_steps=0)

    def close(self) -> None:
        self._resources.close()

    def _train(self) -> dict[str, Any]:
        from ray.exceptions import RayTaskError

        from convoy.rllib.relay import RemoteError

        try:
            return dict(self.algorithm.train())
        except BaseException as error:
            if isinstance(error, RayTaskError) and isinstance(error.cause, Refusal | RemoteError):  # a runner's
                self.mid_update = False
                raise error.cause from None
            self.mid_update = not self.algorithm.env_runner.sampling
            raise

    def _about_the_device(self, question: Callable[[torch.device], Any]) -> Any:
        """The first learner's answer."""
        return next(iter(self.algorithm.learner_group.foreach_learner(lambda learner: question(learner.device)))).get()

    def _weights(self) -> saved.Weights:
        return dict(self.algorithm.learner_group.get_weights())

    def _start_from(self, env_steps: int) -> None:
        """Give the runners the learner's weights, since RLlib's own sync can drop them, and start new streams."""
        weights = self._weights()

        def start(runner: Any) -> None:
            runner.module.set_state(weights)
            runner.resumed_at = env_steps

        self.algorithm.env_runner_group.foreach_env_runner(start)
        if (replay := self.algorithm.local_replay_buffer) is not None:
            replay.rng = np.random.default_rng(derive(self.plan.config.seed, Stream.UPDATES, env_steps))


def _metrics(by_module: dict[str, dict[str, Any]]) -> dict[str, float]:
    """Losses and the like under RLlib's names, each the mean over the policies."""
    values = defaultdict(list)
    for module_id, results in by_module.items():
        for name, value in results.items() if module_id.startswith("policy_") else ():
            if isinstance(value, float | np.floating) and math.isfinite(value) and not name.startswith(_BOOKKEEPING):
                values[f"rllib/{name}"].append(float(value))
    return {name: fmean(numbers) for name, numbers in sorted(values.items())}
