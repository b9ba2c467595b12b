"""Where configs and the user's environments are found, in a checkout and in an installed Convoy."""

import os
import sys
from pathlib import Path

from convoy_envs.refusal import Refusal, suggest

_PACKAGE = Path(__file__).resolve().parents[1]
_INSTALLED = (_PACKAGE / "conf").is_dir()

SHIPPED_SCHEME = "shipped://"
GROUPS = ("env", "wrappers", "grouping", "algo", "model", "opponents", "cluster", "search", "experiment")


def project_root() -> Path:
    """The checkout, or the folder in which an installed Convoy runs."""
    return Path.cwd() if _INSTALLED else _PACKAGE.parents[1]


def source_root() -> Path:
    """The folder that holds the `convoy` package."""
    return _PACKAGE.parent


def checkout_sources() -> list[Path]:
    """What another process needs on its path to import this very `convoy`: nothing, if it is an installed one."""
    return [] if _INSTALLED else [source_root()]


def python_path() -> str:
    """PYTHONPATH for another process that is to run this very code, also if another checkout is the installed one."""
    return os.pathsep.join(filter(None, [*map(str, checkout_sources()), os.environ.get("PYTHONPATH")]))


def job_copy_around(path: Path) -> Path | None:
    """The copy that Ray has made of a job's working directory, if `path` lies in one."""
    path = path.resolve()
    return next((folder for folder in (path, *path.parents) if folder.parent.name == "working_dir_files"), None)


def conf_dirs() -> list[Path]:
    """The folders of configs. A file in an earlier folder hides one with the same name in a later folder."""
    return [folder for folder in (project_root() / "conf", _PACKAGE / "conf") if folder.is_dir()]


def choices(group: str) -> dict[str, Path]:
    """The files of a config group, by name."""
    files = {file.stem: file for folder in reversed(conf_dirs()) for file in (folder / group).glob("[!.]*.yaml")}
    return dict(sorted(files.items()))


def expose_user_envs() -> None:
    """Make the modules in envs/ importable."""
    folder = project_root() / "envs"
    if folder.is_dir() and str(folder) not in sys.path:
        sys.path.append(str(folder))


def shipped_run(address: str) -> Path:
    """The folder of a policy that comes with Convoy."""
    runs = {SHIPPED_SCHEME + folder.name: folder for folder in (_PACKAGE / "shipped").glob("*/")}
    if address not in runs:
        raise Refusal(f"Convoy has no policy {address}. {suggest(address, runs)}")
    return runs[address]
