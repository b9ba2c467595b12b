"""A search from start to end: check, run the trials that are left, and print the best as a command."""

import logging
import shlex
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from omegaconf import OmegaConf

from convoy.cluster import patches
from convoy.cluster.capacity import Bundle, times_that_fit, wait_for_room
from convoy.cluster.quiet import quieten_libraries
from convoy.cluster.ray_session import ray_connection, variables
from convoy.cluster.resources import cores
from convoy.cluster.signals import handling_signals, interruptible
from convoy.config import overrides
from convoy.config.compose import compose
from convoy.config.differences import within
from convoy.config.locations import config_flags
from convoy.config.schema import Config, validate
from convoy.launch.jobs import text_override
from convoy.launch.search.ledger import SearchLedger, Trial
from convoy.launch.search.scoring import Score, evaluations_for
from convoy.launch.search.space import Space
from convoy.runs.console import say
from convoy.runs.folder import RunFolder
from convoy.training.run import check
from convoy_envs.refusal import Refusal

_TUNE_SETTINGS = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # the user's relative paths must hold
    "RAY_AIR_NEW_OUTPUT": "0",  # the older output can be silenced
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # each trial has a run folder
}
_ONLY_FOR_THE_SEARCH = ("mode", "run_dir", "force", "search", "cluster.address")


def search(typed: Sequence[str]) -> int:
    """The exit status: 1 if no trial has finished."""
    quieten_libraries()
    config = validate(compose(*typed))
    if not (config.stop.env_steps or config.stop.iterations or config.stop.seconds):
        raise Refusal("A search needs a budget for each trial. Set stop.env_steps, stop.iterations or stop.seconds.")
    # A core is better spent on another trial than on a runner, so trials have runners only on request.
    in_driver = ["cluster.runners=0"] if config.cluster.fixed_runners is None else []
    space = Space(config.search, [*typed, *in_driver])
    space.check()
    with handling_signals(), interruptible():
        plan = check(compose(*space.typed))
        config = plan.config.model_copy(update={"cluster": config.cluster})  # with what was `auto` settled
        space.typed += evaluations_for(plan)
        folder = RunFolder.for_run(config)
        with folder.locked():
            ledger = SearchLedger(folder.path, config, folder.require_ours)
            say(f"Searching {', '.join(space.dimensions)} in {folder.path}")
            try:
                _run_trials(config, space, ledger)
            except KeyboardInterrupt:
                say(f"To resume, repeat the command with {shlex.quote(text_override('run_dir', folder.path))}")
                raise
    return _conclude(config, typed, ledger)


def _run_trials(config: Config, space: Space, ledger: SearchLedger) -> None:
    ended = sum(trial.status != "running" for trial in ledger.trials)
    if (left := config.search.trials - ended) <= 0:
        return
    import optuna
    from ray import tune

    from convoy.launch.search.searcher import LedgerSearcher, LedgerStopper
    from convoy.launch.search.trial import run_trial

    optuna.logging.set_verbosity(logging.ERROR)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # a trial's error is announced with its name
    folder, score = ledger.path.parent, Score.of(config)

    def config_of(trial: Trial) -> str:
        own = [
            text_override("run_dir", folder / trial.name),
            text_override("wandb.group", config.wandb.group or folder.name),
        ]
        return OmegaConf.to_yaml(compose(*space.typed, *trial.overrides, "mode=train", *own, begun_in=folder))

    def announce(trial: Trial) -> None:
        outcome = trial.error or f"{score.name} {trial.score or 0:.4g}"
        status = "lost" if trial.status == "running" else trial.status
        say(f"{trial.name}  {status:<13}  {' '.join(trial.overrides)}  {outcome}")

    settings = config.search.model_copy(update={"goal": score.goal})
    searcher = LedgerSearcher(settings, space, ledger, config.seed, config_of, announce)
    bundles = _bundles(config)
    at_once = config.search.parallel or max(cores() // len(bundles), 1)
    with (
        variables(**_TUNE_SETTINGS),
        patches.tune_without_signal_handlers(),
        ray_connection(config.cluster, cpus=len(bundles) * min(at_once, left)),
        tempfile.TemporaryDirectory(prefix="convoy-tune-") as scratch,
    ):
        wait_for_room("A trial", bundles, config.cluster.wait_seconds)
        tune.Tuner(
            tune.with_resources(run_trial, tune.PlacementGroupFactory(bundles)),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                num_samples=left,
                max_concurrent_trials=min(_trials_at_once(config, bundles), left),
                reuse_actors=True,  # importing RLlib takes longer than many trials that stop early
            ),
            run_config=tune.RunConfig(storage_path=scratch, verbose=0, stop=LedgerStopper(searcher)),
        ).fit()
    for trial in ledger.trials:  # Tune does not wait for the last trials that it stops to update their summaries
        run = RunFolder(folder / trial.name)
        if trial.status == "stopped early" and (summary := run.summary()) and summary["status"] == "running":
            run.write_summary(summary | {"status": "interrupted"})


def _bundles(config: Config) -> list[Bundle]:
    """What a trial reserves: its driver, its runners and its learners."""
    cluster = config.cluster
    learner = {"CPU": 1, "GPU": cluster.gpus_per_learner}
    driver = {"CPU": 1.0} if cluster.learners else learner
    return [driver, *[{"CPU": 1.0}] * (cluster.fixed_runners or 0), *[learner] * cluster.learners]


def _trials_at_once(config: Config, bundles: list[Bundle]) -> int:
    wanted = config.search.parallel
    if wanted and config.cluster.address:
        return wanted  # those that have no room wait for it, which asks an autoscaler for nodes
    fitting = max(times_that_fit(bundles), 1)
    return min(fitting, wanted or fitting)


def _conclude(config: Config, typed: Sequence[str], ledger: SearchLedger) -> int:
    score = Score.of(config)
    if not (ranking := ledger.ranking(score.goal)):
        print(f"No trial has finished. Their errors are in {ledger.path}", file=sys.stderr)
        return 1
    best = ranking[0]
    say(f"The best of {len(ledger.trials)} trials is {best.name}, with {score.name} {best.score:.4g}:")
    kept = [str(it.input_line) for it in overrides.parse(typed) if not within(it.key_or_group, _ONLY_FOR_THE_SEARCH)]
    program = ["python", "src/main.py"] if Path("src/convoy").is_dir() else ["convoy"]
    print(shlex.join([*program, *config_flags(), *kept, *best.overrides]))
    return 0
