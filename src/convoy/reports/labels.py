"""Names each run's environment and group by the keys in which the runs differ, and finds what else differs.

A key counts only if it differs between runs that are otherwise comparable. So the settings that come with
`algo=qmix`, or that are tuned for one environment, do not split a group.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from convoy.config.differences import unequal, within
from convoy.reports.records import Record
from convoy_envs.refusal import Refusal, suggest

Key = TypeVar("Key", bound=Hashable)

CHOICES = ("algo.name", "model.name", "grouping.name", "wrappers.name", "opponents.name")
IGNORED = (
    "seed",
    "run_dir",
    "mode",
    "force",
    "runs",
    "group_by",
    "report",
    "wandb",
    "search",
    "env.baselines",
    "env.gui",
    "eval.name",
    "eval.record",
)
THE_TASK = ("env", "shared_reward")  # the second decides which sum the return is
SOURCES = ("factory", "id")  # the first that is set names the environment, unless its plug-in has other keys for that
HOW_IT_IS_STEPPED = ("env.copies", "env.view", "env.infer_state", "env.schedule")  # no other environment
# These change with the machine or a resumed run. They make groups only where one seed was run with several values.
CIRCUMSTANCES = ("stop", "cluster", "eval", "checkpoint", "limits", "init_from", "use_tuned")


@dataclass(frozen=True)
class Labels:
    environment: dict[Record, str]
    group: dict[Record, str]

    def renamed(self, names: Mapping[str, str]) -> "Labels":
        """With `report.labels`. Each key is a whole name, one of its words, or the value in such a word."""
        known = dict.fromkeys(
            key for name in (*self.group.values(), *self.environment.values()) for key in _keys_of(name)
        )
        for key in names.keys() - known.keys():
            raise Refusal(f"report.labels.{key} matches no group and no environment. {suggest(key, known)}")
        return Labels(_renamed(self.environment, names), _renamed(self.group, names))


def label(runs: Sequence[Record], group_by: Sequence[str] | None) -> Labels:
    keys = list(dict.fromkeys(key for run in runs for key in run.config))
    asked = [key for wanted in group_by or () for key in _resolve(wanted, keys)]
    keys = [key for key in keys if not within(key, IGNORED)]
    env_keys = [key for key in keys if within(key, THE_TASK) and not within(key, [*HOW_IT_IS_STEPPED, *asked])]

    environment: dict[Record, str] = {}
    for name, family in split(runs, lambda run: _environment_name(run, env_keys)).items():
        shown = [key for key in env_keys if key not in _sources(family[0]) and _differs(key, family)]
        environment |= {run: f"{name} {words(run, shown)}".strip() for run in family}
    if group_by is not None:
        return Labels(environment, {run: words(run, asked) or "all runs" for run in runs})

    choices = [key for key in CHOICES if key == "algo.name" or _differs(key, runs)]
    others = [key for key in keys if key not in (*env_keys, *choices)]
    group: dict[Record, str] = {}
    for family in split(runs, lambda run: words(run, choices)).values():
        shown = _differing([key for key in others if not within(key, CIRCUMSTANCES)], split(family, environment.get))
        twins = split(family, lambda run, shown=shown: (environment[run], words(run, [*shown, "seed"])))  # type: ignore[misc]
        shown = [*choices, *shown, *_differing([key for key in others if within(key, CIRCUMSTANCES)], twins)]
        group |= {run: words(run, shown) for run in family}
    return Labels(environment, group)


def differing_settings(groups: Mapping[str, Sequence[Record]]) -> dict[str, dict[str, str]]:
    """By group, its values of the keys in which the groups differ, as they would be typed. Empty if none does."""
    known = {name: [_as_played(run) for run in runs if not run.is_stored] for name, runs in groups.items()}
    configs = {name: own for name, own in known.items() if own}
    every = [config for own in configs.values() for config in own]
    choices = [key.removesuffix(".name") for key in CHOICES if len({config.get(key) for config in every}) > 1]
    found: dict[str, dict[str, str]] = {}
    for key in dict.fromkeys(key for config in every for key in config if not within(key, IGNORED)):
        values = {name: sorted({_typed(it[key]) for it in own if key in it}) for name, own in configs.items()}
        # Another algorithm or model has other classes and keys of its own, and its name has said so.
        comes_with_a_choice = within(key, choices)
        compared = {tuple(own) for own in values.values() if own or not comes_with_a_choice}
        if len(compared) > 1 and not (comes_with_a_choice and key.endswith(("._target_", "._schema_"))):
            for name, own in values.items():
                found.setdefault(name, {})[_short(key)] = " or ".join(own)
    return found


def _as_played(run: Record) -> dict[str, Any]:
    """The config leaves it to the run whether it plays greedily, and the summary tells."""
    config, result = dict(run.config), run.summary.get("eval")
    if isinstance(result, dict) and "greedy" in result:
        config["eval.greedy"] = result["greedy"]
    elif config.get("eval.greedy") == "auto":
        del config["eval.greedy"]
    return config


def split(runs: Iterable[Record], by: Callable[[Record], Key]) -> dict[Key, list[Record]]:
    parts = defaultdict(list)
    for run in runs:
        parts[by(run)].append(run)
    return dict(parts)


def _keys_of(name: str) -> list[str]:
    return [name, *(key for word in name.split(" ") for key in (word, word.partition("=")[2]) if key)]


def _renamed(old: dict[Record, str], names: Mapping[str, str]) -> dict[Record, str]:
    def shown(word: str) -> str:
        return names.get(word, names.get(word.partition("=")[2], word))

    new = {
        name: names.get(name) or " ".join(filter(None, map(shown, name.split(" ")))) or name for name in old.values()
    }
    for label, count in Counter(new.values()).items():
        if count > 1:
            raise Refusal(
                f"report.labels would call {count} different things {label!r}. To merge groups, use group_by."
            )
    return {run: new[name] for run, name in old.items()}


def _resolve(wanted: str, keys: list[str]) -> list[str]:
    """`algo` is the choice of algorithm, and another section stands for all of its keys."""
    found = [f"{wanted}.name"] if f"{wanted}.name" in keys else [key for key in keys if within(key, [wanted])]
    if not found:
        raise Refusal(f"group_by names {wanted}, which no run's config has. {suggest(wanted, keys)}")
    return found


def _differs(key: str, runs: Sequence[Record]) -> bool:
    return any(unequal(run.config.get(key), runs[0].config.get(key)) for run in runs)


def _differing(keys: Sequence[str], parts: dict[Any, list[Record]]) -> list[str]:
    return [key for key in keys if any(_differs(key, part) for part in parts.values())]


def _sources(run: Record) -> list[str]:
    return [f"env.{key}" for key in (*run.plugin.scenario_keys, *SOURCES)]


def _environment_name(run: Record, env_keys: Sequence[str]) -> str:
    source = [key for key in _sources(run) if key in env_keys and run.config.get(key) is not None][:1]
    return f"{run.config['env.name']} {words(run, source)}".strip()


def words(run: Record, keys: Iterable[str]) -> str:
    """As they would be typed."""
    return " ".join(f"{_short(key)}={_typed(run.config.get(key))}" for key in keys)


def _short(key: str) -> str:
    return key.removesuffix(".name") if key.count(".") == 1 else key


def _typed(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)  # 1.0 and 1 are one setting
    return (
        value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)
    )
