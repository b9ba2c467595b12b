"""Where configs and the user's environments are found, and where results go, in a checkout or an installation."""

import os
import shutil
import sys
from pathlib import Path

from convoy_envs.refusal import Refusal

_PACKAGE = Path(__file__).resolve().parents[1]
_INSTALLED = (_PACKAGE / "conf").is_dir()

JOBS_HOME = "~/convoy_jobs"  # stands for a Ray job's working directory, in the paths of results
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


def lasting(folder: Path) -> Path:
    """Where results that are meant for `folder` go: there, unless Ray will delete it with its copy of a job's files.

    What was submitted in that folder, such as a run to resume, is taken along the first time.
    """
    if not (copy := job_copy_around(folder if folder.is_absolute() else Path.cwd())):
        return folder
    kept = Path(JOBS_HOME, os.path.relpath(folder.resolve(), copy)).expanduser().resolve()
    try:
        if folder.is_dir() and not kept.exists():
            shutil.copytree(folder, partial := Path(f"{kept}.partial-{os.getpid()}"))
            partial.rename(kept)
    except OSError as error:
        raise Refusal(f"Cannot keep the job's {folder} in {kept}: {error}. Give a path outside the job.") from None
    return kept


def outputs_folder(*names: str) -> Path:
    """A folder for results that were given none."""
    return lasting(project_root().joinpath("outputs", *names))


def conf_dirs() -> list[Path]:
    """The folders of configs. A file in an earlier folder hides one with the same name in a later folder."""
    return [folder for folder in (project_root() / "conf", _PACKAGE / "conf") if folder.is_dir()]


def choices(group: str) -> dict[str, Path]:
    """The files of a config group, by name."""
    return dict(sorted({file.stem: file for file in files_of(group) if file.suffix == ".yaml"}.items()))


def files_of(group: str) -> list[Path]:
    """All that its folders hold, the weakest first."""
    return [file for folder in reversed(conf_dirs()) for file in (folder / group).glob("[!.]*")]


def expose_user_envs() -> None:
    """Make the modules in envs/ importable."""
    folder = project_root() / "envs"
    if folder.is_dir() and str(folder) not in sys.path:
        sys.path.append(str(folder))
