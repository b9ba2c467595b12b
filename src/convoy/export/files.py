"""Writes `export/`: an ONNX file and its description for each policy."""

import logging
import warnings
import zlib
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote

import torch

from convoy.adapters.build import EnvFactory
from convoy.evaluation.evaluator import try_out
from convoy.evaluation.reopening import SavedRun
from convoy.evaluation.saved import acts_greedily
from convoy.export.graph import ExportGraph, PolicyGraph, torch_dtype
from convoy.export.ports import Ports, describe_policy
from convoy.models.last_action import memory_size
from convoy.planning.plan import env_factory_of
from convoy.runs import console
from convoy.runs.files import exactly, replacing, write_json
from convoy.runs.policy_files import SavedActors
from convoy.stored import read
from convoy_envs.refusal import Refusal

FORMAT = 1  # of POLICY.json, which other people's programs read
OPSET = 18
LONGEST_NAME = 200  # file systems allow 255 bytes, and an agent's id can be longer


def export_policies(run: SavedRun, greedy: bool | None = None) -> Path:
    """Unless `greedy` is given, they play as `convoy.load` does."""
    if read.policy(run.checkpoint.folder)["kind"] != "convoy":
        raise Refusal(
            f"algo={run.config.algo.name} is one of RLlib's own, whose networks Convoy cannot export. "
            "Train with any other, such as algo=ppo, or act with convoy.load."
        )
    if not find_spec("onnxscript"):
        raise Refusal("mode=export needs PyTorch's ONNX exporter. Run `pip install onnx onnxscript`.")
    saved, env_factory = SavedActors(run.checkpoint.folder, trust=True), env_factory_of(run.config)
    spec, layout, destination = saved.spec, saved.actors.layout, run.folder.path / "export"
    greedy = acts_greedily(read.config(run.folder.path), run.checkpoint, layout.grouping) if greedy is None else greedy
    origin = {
        "checkpoint": run.checkpoint.folder.name,
        "env": exactly(env_factory.env_without_backend),
        "wrappers": exactly(env_factory.wrappers),
        "environment": try_out(env_factory, _describe_environment),
    }
    with replacing(destination) as folder:
        for actor, policy in zip(saved.actors, layout.policies, strict=True):
            ports = Ports(layout, policy, memory_size(policy, saved.actors.model))
            real_actions = [spec.real_actions[slot] if spec.real_actions else None for slot in policy.slots]
            exploration = 0.0 if greedy else actor.head.usual_exploration
            make_own = getattr(actor, "export_graph", None)
            own = make_own(ports, exploration) if make_own else None
            graph = own or PolicyGraph(actor, policy, ports, real_actions, exploration)
            _write_onnx(graph, folder / f"{(stem := file_stem(policy.name))}.onnx", saved)
            about = describe_policy(spec, policy, ports) | {"joint": not actor.independent, "greedy": greedy}
            write_json(folder / f"{stem}.json", {"format": FORMAT, **about, **graph.description, **origin})
            inputs, outputs = (", ".join(port.name for port in side) for side in (ports.inputs, ports.outputs))
            console.say(f"{destination / stem}.onnx: {inputs} -> {outputs}")
    console.say(
        "The export takes the best action." if greedy else "The export draws its actions at random, by the policy."
    )
    return destination


def _describe_environment(env_factory: EnvFactory) -> Any:
    """What the environment's own `describe()` says, if it has one."""
    with closing(env_factory.unwrapped().batch(1, state=False)) as env:
        return env.describe() if hasattr(env, "describe") else None


def file_stem(policy: str) -> str:
    """A safe file name. A policy may be named after an agent, whose id is any text."""
    stem = quote(policy, safe="")
    return stem if len(stem) <= LONGEST_NAME else f"{stem[:LONGEST_NAME]}-{zlib.crc32(stem.encode()):08x}"


def _write_onnx(graph: ExportGraph, file: Path, saved: SavedActors) -> None:
    ports = graph.ports
    # Each size's example and symbol. The exporter takes a size of one for a constant.
    free: dict[Any, Any] = {"rows": (2, torch.export.Dim("rows")), **graph.free_sizes}
    shapes: list[Any] = [("rows", *port.shape) for port in ports.inputs]
    examples = tuple(
        torch.zeros([free[size][0] if size in free else size for size in shape], dtype=torch_dtype(port.dtype))
        for port, shape in zip(ports.inputs, shapes, strict=True)
    )
    symbols = tuple({axis: free[size][1] for axis, size in enumerate(shape) if size in free} for shape in shapes)
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                graph.eval(),
                examples,
                input_names=[port.name for port in ports.inputs],
                output_names=[port.name for port in ports.outputs],
                dynamic_shapes=(symbols,),
                opset_version=OPSET,
                verbose=False,
            )
        assert program is not None
        if any(isinstance(value.shape[0], int) for value in program.model.graph.inputs):  # type: ignore[index]
            raise torch.onnx.OnnxExporterError("it takes the number of rows for a constant, as len(x) does")
    except torch.onnx.OnnxExporterError as error:
        if not (own := " or ".join(saved.own_classes)):
            raise
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise Refusal(f"{own} cannot be exported: {cause}. It must be a network that torch.export takes.") from None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.save(file, external_data=False)
