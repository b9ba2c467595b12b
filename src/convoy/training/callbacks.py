"""`callbacks.NAME._target_`: the user's own code at points of a run, with state that survives a resume."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from convoy.config.components import build, checked_arguments, locate
from convoy.config.schema import Config
from convoy.data.episodes import Episode
from convoy.runs.files import FORMAT, exactly, write_json
from convoy.runs.progress import Progress
from convoy.runs.tracking import Tracker
from convoy.stored import read
from convoy_envs.refusal import Refusal, suggest

if TYPE_CHECKING:  # it loads PyTorch
    from convoy.adapters.calls import EnvCall

FILE = "callbacks.json"  # in a checkpoint


class Callback:
    """Override any of these. They run in the driver. The constructor takes the YAML keys beside `_target_`."""

    def on_start(self, run: "RunContext") -> None:
        """Before the first iteration. After a resume it is called again, once the state is back."""

    def on_episode_end(self, run: "RunContext", episode: Episode) -> None:
        """For each training episode, after the iteration in which it ended."""

    def on_evaluation_end(self, run: "RunContext", result: dict[str, Any], final: bool) -> None:
        """After each evaluation that chooses the best checkpoint, and after the `final` one."""

    def on_iteration_end(self, run: "RunContext", row: dict[str, Any]) -> None:
        """`row` is the next line of `metrics.jsonl`. Numbers that are added to it are logged."""

    def on_logged(self, run: "RunContext", row: dict[str, Any]) -> None:
        """Once `row` is in `metrics.jsonl`, and any checkpoint of its iteration is saved."""

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps: numbers, text, lists and dicts."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take back what `state_dict` gave. By default its entries become attributes."""
        vars(self).update(state)


class RunContext:
    """What a callback sees of its run: `config`, `run_dir`, and the counters in `progress`."""

    def __init__(self, config: Config, run_dir: Path, progress: Progress) -> None:
        self.config, self.run_dir, self.progress = config, run_dir, progress
        self.calls: list[EnvCall] = []
        self.engine: Any = None  # while the run trains

    def call_envs(self, method: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every training copy in every runner, and return the results.

        Copies that are built later, as after a resume, first get all earlier calls again. So the arguments must be
        numbers, text, lists or dicts.
        """
        from convoy.adapters.calls import EnvCall

        if self.engine is None:
            return []
        if not hasattr(self.engine, "call_envs"):
            raise Refusal(f"call_envs is for Convoy's own algorithms, not algo={self.config.algo.name}. Use algo=ppo.")
        call = EnvCall(method, *_plain([args, kwargs], f"The arguments of call_envs({method!r})"))
        results: list[Any] = self.engine.call_envs(calls := [*self.calls, call])
        self.calls = calls
        return results


class Tracking(Callback):
    """Passes each line of metrics to W&B and TensorBoard."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker

    def on_logged(self, run: RunContext, row: dict[str, Any]) -> None:
        self._tracker.log(row)


class Callbacks:
    """All of a run's: those of the config in its order, and then the `given` ones."""

    def __init__(self, config: Config, run_dir: Path, progress: Progress, given: Sequence[Callback] = ()) -> None:
        self._all = {name: build(node, f"callbacks.{name}") for name, node in _nodes(config).items()}
        self._all |= {f"{type(callback).__name__}[{place}]": callback for place, callback in enumerate(given)}
        self.run = RunContext(config, run_dir, progress)

    def notify(self, hook: str, *arguments: Any) -> None:
        for callback in self._all.values():
            getattr(callback, hook)(self.run, *arguments)

    def start(self, engine: Any) -> None:
        self.run.engine = engine
        if self.run.calls:
            engine.call_envs(self.run.calls)
        self.notify("on_start")
        self._states()  # one that cannot be saved shows now, not at the first checkpoint

    def stop(self) -> None:
        self.run.engine = None

    def save(self, checkpoint: Path) -> None:
        states, calls = self._states(), [list(call) for call in self.run.calls]
        if calls or any(states.values()):
            write_json(checkpoint / FILE, {"format": FORMAT, **exactly({"states": states, "calls": calls})})

    def restore(self, checkpoint: Path) -> None:
        if not (checkpoint / FILE).exists():
            return
        from convoy.adapters.calls import EnvCall

        saved = read.json_file(checkpoint / FILE)
        if not all(
            isinstance(callback, Tracking) for callback in self._all.values()
        ):  # the calls end with their makers
            self.run.calls = [EnvCall(*call) for call in saved["calls"]]
        for name in self._all.keys() & saved["states"].keys():
            self._all[name].load_state_dict(saved["states"][name])

    def _states(self) -> dict[str, Any]:
        return {name: _plain(it.state_dict(), f"The state of callbacks.{name}") for name, it in self._all.items()}


def check_callbacks(config: Config) -> None:
    """Their classes, keys and hooks, without building them. A misspelt hook would never be called."""
    hooks = [name for name in vars(Callback) if name.startswith("on_")]
    for name, node in _nodes(config).items():
        target = locate(node.pop("_target_"), f"callbacks.{name}._target_")
        if not (isinstance(target, type) and issubclass(target, Callback)):
            raise Refusal(f"callbacks.{name}._target_ must be a subclass of convoy.Callback.")
        checked_arguments(target, node, f"callbacks.{name}")
        for method in dir(target):
            if method.startswith("on_") and method not in hooks:
                raise Refusal(f"callbacks.{name}: {target.__name__}.{method} is no hook. {suggest(method, hooks)}")


def _nodes(config: Config) -> dict[str, dict[str, Any]]:
    return {name: node.model_dump() for name, node in config.callbacks.items() if node}


def _plain(data: Any, what: str) -> Any:
    """As it will come back from a checkpoint, with lists for tuples and arrays."""
    if isinstance(data, dict):
        return {_plain(key, what): _plain(value, what) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_plain(value, what) for value in data]
    if hasattr(data, "tolist"):
        return data.tolist()
    if data is None or type(data) in (bool, int, float, str):
        return data
    raise Refusal(
        f"{what} must fit in a checkpoint, which a {type(data).__name__} does not. Use numbers, text or lists."
    )
