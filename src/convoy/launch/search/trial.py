"""One trial, in a Ray worker: an ordinary run that reports its score to Tune."""

import math
import os
import signal
import traceback
from collections import deque
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean
from typing import Any

from omegaconf import OmegaConf
from ray import tune
from ray.util import get_node_ip_address

import convoy
from convoy.config.schema import Config, validate
from convoy.errors import Interrupted, Refusal
from convoy.launch.search.scoring import Score
from convoy.runs.progress import Progress

STEP = 0.01  # of the budget between reports, each of which waits for Tune's answer


def run_trial(given: dict[str, Any]) -> None:
    # How long Tune waits, before it reuses this process, for a stopped trial to save and let go of its runners.
    os.environ["TUNE_FUNCTION_THREAD_TIMEOUT_S"] = "120"
    config = OmegaConf.create(given["config"])
    checked = validate(config)
    reporter = Reporter(checked)
    log_file = Path(f"{checked.run_dir}.log")
    if not log_file.parent.is_dir():
        cause = f"Node {get_node_ip_address()} does not see {log_file.parent}."
        tune.report({"failure": f"{cause} Give the search a run_dir that all nodes share."})
        return
    with log_file.open("a", buffering=1, encoding="utf-8") as log, redirect_stdout(log):
        try:
            convoy.train(config, [reporter])
            reporter.finish()
        except Interrupted:
            raise SystemExit from None  # as Tune expects of a trial that it has stopped
        except Exception as error:  # reported, so that Tune's own errors mean a process that has died
            traceback.print_exc(file=log)
            tune.report({"failure": f"{type(error).__name__}: {error}"})


class Reporter(convoy.Callback):
    def __init__(self, config: Config) -> None:
        self.stop, self.score = config.stop, Score.of(config)
        self.latest: deque[float] = deque(maxlen=self.score.window)
        self.reported_at = -STEP
        self.keys: set[str] = set()

    def on_logged(self, run: Any, row: dict[str, Any]) -> None:
        self.keys.update(row)
        if (value := row.get(self.score.key)) is None or not math.isfinite(value):
            return
        self.latest.append(value)
        share = Progress(row["iteration"], row["env_steps"], row["seconds"]).share_done(self.stop) or 0.0
        if share >= self.reported_at + STEP or share == 1:
            self.reported_at = share
            try:
                tune.report({"share": share, "score": fmean(self.latest)})
            except SystemExit:  # so that the run saves and is recorded as interrupted, not as failed
                raise Interrupted(signal.SIGTERM) from None

    def finish(self) -> None:
        if self.latest:
            tune.report({"share": 1.0, "score": fmean(self.latest)})
        elif self.keys:  # else it had trained to its end before a resume, and keeps the score from then
            raise Refusal(
                f"{self.score.name} never had a value. Raise the budget until an episode ends, "
                f"or choose search.metric from: {', '.join(sorted(self.keys))}."
            )
