"""Names a run's method by the overrides that would train it, so that the name does not depend on the other runs."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from convoy.config.compose import compose
from convoy.config.differences import by_dotted_key, unequal, within
from convoy.config.schema import validate
from convoy.reports.labels import CHOICES, IGNORED, words
from convoy.reports.records import Record
from convoy.reports.tasks import ENVS, RULES
from convoy_envs.refusal import Refusal

EXPERIMENT = "experiment=epymarl"
NO_PART_OF_IT = (
    *IGNORED,
    *RULES,
    *("env.name", "env.id", "env.metrics", "cluster", "limits", "trust", "format", "first_format"),
    *("checkpoint.seconds", "checkpoint.keep", "checkpoint.keep_every", "checkpoint.replay"),
    *("eval.checkpoint", "eval.record", "eval.video", "eval.video_format", "eval.video_fps", "eval.video_frames"),
)


class Method(NamedTuple):
    name: str
    follows_the_paper: bool  # and so is scored by its protocol


def methods_of(runs: Sequence[Record]) -> dict[Record, Method]:
    """Of runs that have a task."""
    defaults = cache(lambda *typed: by_dotted_key(validate(compose(*typed)).plain()))
    return {run: _method(run, defaults) for run in runs}


def _method(run: Record, defaults: Callable[..., dict[str, Any]]) -> Method:
    """A config does not name its experiment. It is taken to have had the one that leaves less to be typed."""
    keys = [key for key in run.config if not within(key, NO_PART_OF_IT)]
    env, algo = ENVS[run.config["env._target_"]], words(run, ["algo.name"])
    task = [f"env={env}", words(run, ["env.id"]), *[words(run, ["env.food_levels"])] * (env == "foraging")]
    starts = [[]] if run.config.get("use_tuned") and not run.config.get("eval.at_start") else [[], [EXPERIMENT]]
    commands = []
    try:
        for start in starts:
            usual = defaults(*task, algo, *start, "grouping=shared")  # what `auto` comes to here
            chosen = [words(run, [key]) for key in (*CHOICES, "use_tuned") if key in _changed(run, keys, usual)]
            usual = defaults(*task, algo, *start, "grouping=shared", *chosen)
            commands.append([algo, *start, *chosen, *(words(run, [key]) for key in _changed(run, keys, usual))])
    except Refusal:  # its YAML files are not in this project
        digest = hashlib.sha256(words(run, sorted(keys)).encode(errors="replace")).hexdigest()
        return Method(f"{algo} settings={digest[:8]}", bool(run.config.get("eval.at_start")))
    shortest = min(commands, key=len)
    return Method(" ".join(shortest + ["env=gymnasium"] * (env == "gymnasium")), EXPERIMENT in shortest)


def _changed(run: Record, keys: Sequence[str], usual: dict[str, Any]) -> list[str]:
    """A saved config holds what `eval.greedy=auto` came to."""
    changed = (key for key in keys if unequal(run.config[key], usual.get(key)))
    return sorted(key for key in changed if (key, usual.get(key)) != ("eval.greedy", "auto"))
