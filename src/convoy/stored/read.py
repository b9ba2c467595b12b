"""Reads every stored file, and upgrades it in memory to today's format. It imports nothing that a file names."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from convoy.stored import upgrades
from convoy.stored.upgrades import FORMAT, Data, Tensors, steps_after
from convoy_envs.refusal import Refusal

CONFIG, SUMMARY, METRICS, SEARCH = "config.yaml", "summary.json", "metrics.jsonl", "search.json"
MANIFEST, POLICY = "checkpoint.json", "policy.json"  # in a checkpoint
AS_YAML = "$yaml"  # the only key of an object in JSON that stands for what JSON cannot hold
STAMPS = ("format", "first_format")
DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError)


class NewerFormat(Refusal):
    pass


@dataclass(frozen=True)
class StoredConfig:
    values: Data
    format: int  # of the file
    first_format: int  # in which the run or search began

    @classmethod
    def of(cls, values: Data, stamps: Data) -> "StoredConfig":
        number = stamps.get("format", 1)
        values = {key: value for key, value in values.items() if key not in STAMPS}
        return cls(upgrades.upgraded_config(values, number), number, stamps.get("first_format") or number)

    def as_read_back(self, node: Any) -> Any:
        """What a config, or a part of one, would be if this file had been written from it."""
        for step in reversed(steps_after(self.format)):
            node = step.as_written(node)
        return node

    def greedy(self, is_competitive: bool) -> bool | str:
        """Its `eval.greedy`, as far as that held for a loaded policy when the run began."""
        follows_the_key = self.first_format >= 4 or (self.first_format == 3 and is_competitive)
        return self.values.get("eval", {}).get("greedy", True) if follows_the_key else True

    def doubts(self) -> list[str]:
        return [doubt for step in steps_after(self.format) for doubt in step.doubts(self.values)]


def config(run_dir: Path) -> StoredConfig:
    path = run_dir / CONFIG
    if not path.exists():
        raise Refusal(f"{run_dir} has no {CONFIG}, so it is no run's folder. Check the path.")
    with _unless_damaged():
        values = dict(yaml.safe_load(path.read_bytes()))
        _refuse_newer(path, values.get("format", 1))
        return StoredConfig.of(values, values)
    raise Refusal(f"{path} is damaged. To resume without it, add force=true.")


def search(folder: Path) -> tuple[StoredConfig, list[Data]]:
    """Its config and its trials."""
    with _unless_damaged():
        ledger = json_file(folder / SEARCH)
        return StoredConfig.of(ledger["config"], ledger), list(ledger["trials"])
    raise Refusal(f"{folder / SEARCH} is damaged. Give the search a new run_dir.")


def beginning(folder: Path) -> StoredConfig | None:
    """The config of the run or search in `folder`. None if there is none or it is damaged; a resume then refuses it."""
    with _unless_damaged():
        return search(folder)[0] if (folder / SEARCH).exists() else config(folder)
    return None


def summary(run_dir: Path) -> Data | None:
    """None if it is missing or damaged."""
    with _unless_damaged():
        found = json_file(run_dir / SUMMARY)
        for step in steps_after(found["format"]):
            found = step.summary(found)
        return found | {"format": FORMAT}
    return None


def manifest(checkpoint: Path) -> Data | None:
    """None if it is missing or damaged."""
    with _unless_damaged():
        found = json_file(checkpoint / MANIFEST)
        for step in steps_after(found["format"]):
            found["progress"] = step.progress(found["progress"])
        return found
    return None


def policy(checkpoint: Path) -> Data:
    found: Data = upgrades.with_todays_names(json_file(checkpoint / POLICY))
    for step in steps_after(found["format"]):
        found = step.policy(found)
    return found


def tensors(path: Path) -> Tensors:
    """A safetensors file. One without a checkpoint around it is taken to be of today's format."""
    import safetensors.torch

    # Copied out of the file's memory map, since the file may be deleted while they are in use.
    found = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}
    if not (path.parent / POLICY).exists():
        return found
    return upgrades.upgraded_tensors(found, policy(path.parent), is_replay=path.name.startswith("replay"))


def metrics(run_dir: Path, on_broken: Callable[[int], None] = lambda number: None) -> Iterator[tuple[Data, int]]:
    """Each row, with the place in the file at which its line ends. `on_broken` gets the numbers of the other lines."""
    with (run_dir / METRICS).open("rb") as file:
        end = 0
        for number, line in enumerate(file, start=1):
            end += len(line)
            if (row := metrics_row(line)) is None:
                on_broken(number)
            else:
                yield row, end


def metrics_row(line: bytes) -> Data | None:
    """None for a blank line, or the half that a crash has left."""
    with suppress(*DAMAGE):
        row = json.loads(line)
        if isinstance(row["env_steps"], int | float) and isinstance(row.get("iteration", 0), int):
            return dict(row)
    return None


def json_file(path: Path) -> Data:
    """As it was written, unless its format is newer than ours."""
    found: Data = json.loads(path.read_bytes(), object_hook=_from_yaml)
    _refuse_newer(path, found["format"])
    return found


def _from_yaml(node: Data) -> Any:
    return yaml.safe_load(node[AS_YAML]) if node.keys() == {AS_YAML} else node


def _refuse_newer(path: Path, number: int) -> None:
    if number > FORMAT:
        raise NewerFormat(f"{path} has format {number}, and this Convoy reads up to {FORMAT}. Upgrade Convoy.")


@contextmanager
def _unless_damaged() -> Iterator[None]:
    try:
        yield
    except NewerFormat:
        raise
    except DAMAGE:
        pass
