"""Users' text that must stay text, where Hydra or YAML would read a number or an interpolation."""

import re
from typing import Any

from convoy.config.differences import within
from convoy.config.locations import choices

_PATHS = ("run_dir", "init_from", "dataset", "runs", "hydra.sweep.dir", "eval.checkpoint", "eval.name")
_IDS = (
    *("env.id", "env.baselines", "grouping.policies", "grouping.teams", "grouping.train", "opponents.runs"),
    *("eval.opponents", "wandb.project", "wandb.entity", "wandb.group", "wandb.tags", "report.labels"),
)


def is_a_path(key: str) -> bool:
    """Whether the key's whole value is one text, whatever characters it has."""
    return key in _PATHS or (key.startswith("env.") and key in _declared("Paths"))


def holds_ids(key: str) -> bool:
    """Whether the key holds ids or names, by themselves or in lists and dicts."""
    return within(key, _IDS) or (key.startswith("env.") and within(key, _declared("Ids")))


def _declared(kind: str) -> list[str]:
    """The keys that files in conf/env/ list in a comment, such as `# Ids as typed: doors, kwargs.rooms`.

    All the files count, since a command is read before its environment is known, and a sweep may have several.
    """
    texts = (file.read_text("utf-8-sig", "replace") for file in choices("env").values() if file.is_file())
    lists = re.findall(rf"^# {kind} as typed:(.*)", "\n".join(texts), re.MULTILINE)
    return [f"env.{name}" for names in lists for name in names.replace(",", " ").split()]


def escaped(node: Any) -> Any:
    """Plain data in a form that OmegaConf resolves to the same."""
    if isinstance(node, dict):
        return {key: escaped(branch) for key, branch in node.items()}
    if isinstance(node, list):
        return [escaped(branch) for branch in node]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", node) if isinstance(node, str) else node


def is_misread(parsed: Any, text: str) -> bool:
    """Whether a name has become a number or a flag that reads otherwise, as 1_2 becomes 12."""
    return isinstance(parsed, float) or (isinstance(parsed, int) and str(parsed) != text)


def with_names_as_written(node: Any, texts: Any, key: str = "") -> Any:
    """`node`, which YAML has read from `texts` and which lies at `key`, with the names in it as they are written."""
    if isinstance(node, dict) and isinstance(texts, dict):
        places = {name: "" if name == "variants" else f"{key}.{name}".lstrip(".") for name in node}
        return {name: with_names_as_written(it, texts.get(str(name)), places[name]) for name, it in node.items()}
    if isinstance(node, list) and isinstance(texts, list) and len(node) == len(texts):
        return [with_names_as_written(*pair, key) for pair in zip(node, texts, strict=True)]
    if not isinstance(texts, str) or not isinstance(node, int | float):
        return node
    return texts if is_a_path(key) or (is_misread(node, texts) and holds_ids(key)) else node
