"""`convoy.train` and `convoy.check`."""

import tempfile
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from convoy.cluster.quiet import quieten_libraries
from convoy.cluster.ray_session import ray_session
from convoy.cluster.signals import blaming_signals, handling_signals, interruptible
from convoy.config.algorithms import TrainerConfig
from convoy.config.components import locate
from convoy.config.compose import kept_from_the_run, settled
from convoy.config.differences import differing_keys
from convoy.config.overlays import tuned_in_effect
from convoy.config.schema import Config, validate
from convoy.errors import Diverged
from convoy.evaluation.contenders import opponents_named
from convoy.evaluation.evaluator import Evaluator, evaluating
from convoy.evaluation.final import evaluate_checkpoint
from convoy.evaluation.versus import opponents_of, require_seats
from convoy.planning.engine import Engine
from convoy.planning.plan import Plan
from convoy.planning.planner import make_plan
from convoy.runs import console
from convoy.runs.checkpoints import Checkpoint
from convoy.runs.folder import RunFolder
from convoy.runs.metrics import MetricsLog
from convoy.runs.origin import origin_of
from convoy.runs.progress import Progress
from convoy.runs.provenance import provenance
from convoy.runs.tracking import Tracker
from convoy.training.callbacks import Callback, Callbacks, Tracking, check_callbacks
from convoy.training.loop import Loop
from convoy_envs.refusal import Refusal


def check(config: DictConfig) -> Plan:
    """Run every check that comes before training, and show what would run. Starts no Ray."""
    plan = _planned(config)
    for line in plan.details:
        print(line)  # unwrapped, so that it can be copied into a file
    run_dir = plan.config.run_dir
    with tempfile.TemporaryDirectory(prefix="convoy-") as downloads:
        if run_dir is None or RunFolder(run_dir).resume_point(plan.config) is None:
            _fitting_origin(plan, Path(downloads))
    with evaluating(plan):  # which checks that a video can be recorded
        return plan


def _planned(config: DictConfig) -> Plan:
    quieten_libraries()
    check_callbacks(checked := validate(config))
    in_effect = [config]

    def settle(found: Mapping[str, Any]) -> Config:
        in_effect[0] = settled(config, found)
        return validate(in_effect[0])

    plan = make_plan(checked, settle)
    fixed = opponents_named(plan, plan.config.opponents.runs, "opponents.runs")
    require_seats(plan, fixed | opponents_of(plan))
    plan = replace(plan, fixed_opponents=[opponent.opened(plan.spec) for opponent in fixed.values()])
    if kept := kept_from_the_run(config):
        plan.notes.append(f"The run keeps the settings that it began with: {' '.join(kept)}")
    console.show_plan(plan, tuned_in_effect(in_effect[0]))
    return plan


def _fitting_origin(plan: Plan, downloads: Path) -> Checkpoint | None:
    """The checkpoint that `init_from` names. One that does not fit is refused before a cluster starts."""
    if (origin := origin_of(plan.config, downloads)) is None:
        return None
    if isinstance(plan.config.algo, TrainerConfig):
        from convoy.runs.heirs import weights_for

        weights_for(plan, origin.folder)
    elif check_origin := getattr(locate(plan.config.algo.target, "algo._target_"), "check_origin", None):
        check_origin(plan, origin.folder)
    return origin


def train(config: DictConfig, callbacks: Sequence[Callback] = ()) -> dict[str, Any]:
    """Check, train and evaluate, and return what `summary.json` holds. `callbacks` come after those of the config."""
    with handling_signals():
        with interruptible():
            plan = _planned(config)
        folder = RunFolder.for_run(plan.config)
        with folder.locked():
            return Run(plan, folder).carry_out(callbacks)


class Run:
    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        self.plan, self.config, self.folder = plan, plan.config, folder
        self.resumed = folder.resume_point(self.config)
        summary = folder.summary() or {}
        # With its checkpoints deleted, a finished run can only be left as it is.
        self.only_results = not self.resumed and not self.config.force and summary.get("status") == "finished"
        self.earlier = summary if self.resumed or self.only_results else {}
        starts_anew = not (self.resumed or self.only_results)
        self.origin = _fitting_origin(plan, folder.path / "wandb" / "init_from") if starts_anew else None
        first = Progress(greedy=self.origin.progress.greedy) if self.origin else Progress()
        self.progress = replace(self.resumed.progress) if self.resumed else first
        self.facts = {
            "id": self.earlier.get("id") or uuid.uuid4().hex[:16],
            **provenance(plan.plugin.packages),
        }
        self.facts["device"] = self.earlier.get("device", self.config.cluster.device)  # until a learner tells more

    def carry_out(self, given: Sequence[Callback]) -> dict[str, Any]:
        if self.only_results or self._is_done():
            more = f"To train on, raise stop.{self.progress.reached(self.config.stop)}."
            advice = "Its checkpoints are gone, so to train again use a new run_dir." if self.only_results else more
            console.say(f"The run in {self.folder.path} has finished. {advice}")
            return self.earlier | {"run_dir": str(self.folder.path)}
        self._announce()
        self._write_summary("running")
        if not self.resumed:
            self.folder.write_config(self.config)
        tracker, finished = None, False
        try:
            tracker = Tracker(self.config, self.folder.path, self.facts["id"], console.say)
            callbacks = Callbacks(self.config, self.folder.path, self.progress, [Tracking(tracker), *given])
            if self.resumed:
                callbacks.restore(self.resumed.folder)
            with blaming_signals(), evaluating(self.plan) as evaluator:
                self._train(evaluator, callbacks)
                summary = self._evaluate(evaluator, tracker, callbacks)
            finished = True
        except BaseException as error:
            with suppress(OSError):  # a full disk must not hide the first error
                self._record(error)
            raise
        finally:
            if tracker:
                tracker.close(failed=not finished)
        console.say(f"The run's files are in {self.folder.path}")
        return summary

    def _is_done(self) -> bool:
        """Whether there is nothing to train, and the summary already has the evaluation that is asked for."""
        if self.config.force or not self._stands_still("finished") or not self.progress.reached(self.config.stop):
            return False
        return not differing_keys(self.folder.config(), self.config.plain(), ["env", "wrappers", "eval"])

    def _stands_still(self, status: str) -> bool:
        """Whether the run's summary has this `status` at the current iteration."""
        return (self.earlier.get("status"), self.earlier.get("iterations")) == (status, self.progress.iteration)

    def _record(self, error: BaseException) -> None:
        self.folder.require_ours()
        if isinstance(error, Refusal) and self._stands_still("finished"):
            self.folder.write_summary(self.earlier)  # a refused extension must not change a finished run's status
            return
        outcome: dict[str, Any] = {"status": _status_after(error), "error": f"{type(error).__name__}: {error}"}
        if isinstance(error, Diverged):
            outcome["diagnosis"] = self._diagnosis(outcome)
        self._write_summary(**outcome)
        self._draw_curve({})
        if self.folder.checkpoints.folders():
            console.say(f"To resume from the last checkpoint, repeat the command with run_dir={self.folder.path}")

    def _announce(self) -> None:
        console.say(f"Run folder: {self.folder.path}")
        if self.resumed:
            for damaged in self.folder.checkpoints.set_aside_after(self.progress.iteration):
                console.say(f"Checkpoint {damaged.name} is damaged, so the run falls back to the one before.")
            console.say(
                f"Resuming after iteration {self.progress.iteration}, at {self.progress.env_steps:,} env steps."
            )
            if missing := self.resumed.missing_files():  # all the others make a checkpoint damaged
                console.say(f"Note: the checkpoint's replay is missing ({', '.join(missing)}), so it is filled anew.")
        elif (self.folder.summary() or {}).get("iterations"):
            console.say("Note: the run that was here has no checkpoint, so training starts anew and replaces it.")

    def _train(self, evaluator: Evaluator, callbacks: Callbacks) -> None:
        from convoy.planning.memory import explaining_a_full_gpu

        plan, folder = self.plan, self.folder
        with explaining_a_full_gpu(self.config), ExitStack() as stack:
            log = stack.enter_context(closing(MetricsLog(folder.path, self.progress)))
            if self.resumed and self.progress.reached(self.config.stop) and not self.progress.evaluation_is_due:
                if not self.config.force:
                    folder.write_config(self.config)
                return
            if self.progress.reached(self.config.stop):  # nothing will be sampled, so no runner need start
                plan = replace(plan, shares=replace(plan.shares, runners=0))
            elif plan.compiles:
                from convoy.training.compile_trial import with_the_quicker_code

                with interruptible():
                    plan = with_the_quicker_code(plan)
            stack.enter_context(ray_session(self.config.cluster, plan.shares.runners))
            with interruptible():
                engine = stack.enter_context(closing(build_engine(plan)))
            self.facts["device"] = getattr(engine, "device", self.config.cluster.device)  # a user's need not say
            self._write_summary("running")
            if self.resumed:
                engine.restore(self.resumed.folder, self.progress.env_steps)
                folder.write_config(self.config)  # only now, since a forced change may not have fitted
            elif self.origin:
                engine.adopt_policy(self.origin.folder)
            Loop(plan, engine, evaluator, folder.checkpoints, log, self.progress, callbacks).run()

    def _evaluate(self, evaluator: Evaluator, tracker: Tracker, callbacks: Callbacks) -> dict[str, Any]:
        best = self.folder.checkpoints.best()
        outcome = evaluate_checkpoint(evaluator, best, self.folder)
        results = {"policy": outcome["eval"], **outcome["baselines"]} if outcome["eval"] else {}
        if results:
            tracker.log_results(results)
            callbacks.notify("on_evaluation_end", outcome["eval"], True)
        if self.config.wandb.log_checkpoint:
            tracker.log_checkpoint(best)
        self._draw_curve(results)
        outcome = {"stopped_by": self.progress.reached(self.config.stop), **outcome}
        return self._write_summary("finished", **outcome, diagnosis=self._diagnosis(outcome))

    def _diagnosis(self, outcome: dict[str, Any]) -> list[dict[str, Any]]:
        from convoy.diagnosis.diagnose import diagnose  # it imports PyTorch

        with interruptible():
            summary = outcome | {"env_steps": self.progress.env_steps}
            return diagnose(self.plan, self.folder, summary, plays=bool(outcome.get("eval")))

    def _draw_curve(self, results: dict[str, dict[str, Any]]) -> None:
        from convoy.reports.figures import draw_run  # Matplotlib is slow to import

        self.folder.require_ours()
        title = f"{self.config.algo.name} on {self.plan.env_factory.name}, seed {self.config.seed}"
        draw_run(self.folder.path, title, self.config.checkpoint.metric, results)

    def _write_summary(self, status: str, **details: Any) -> dict[str, Any]:
        progress = self.progress
        counters = {"iterations": progress.iteration, "env_steps": progress.env_steps, "seconds": progress.seconds}
        place = {"return_is": self.plan.return_is, "run_dir": str(self.folder.path)}
        return self.folder.write_summary({"status": status, **counters, **details, **place, **self.facts})


def build_engine(plan: Plan) -> Engine:
    if not isinstance(plan.config.algo, TrainerConfig):
        return locate(plan.config.algo.target, "algo._target_")(plan)
    from convoy.rllib.engine import TrainerEngine  # RLlib takes seconds to import

    return TrainerEngine(plan)


def _status_after(error: BaseException) -> str:
    statuses = {KeyboardInterrupt: "interrupted", Diverged: "diverged", Refusal: "refused"}
    return next((status for kind, status in statuses.items() if isinstance(error, kind)), "failed")
