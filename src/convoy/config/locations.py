"""Where configs and the user's environments are found, and where results go, in a checkout or an installation."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from convoy_envs.refusal import Refusal

_PACKAGE = Path(__file__).resolve().parents[1]
_INSTALLED = (_PACKAGE / "conf").is_dir()
_CHECKOUT = _PACKAGE.parents[1]
_OUR_CONF = (_PACKAGE if _INSTALLED else _CHECKOUT) / "conf"
_IS_SNAPSHOT = (_CHECKOUT / "git.json").is_file()  # the copy that a SLURM job runs from, which must ignore later edits

# Hydra's flags that say where the config is. They are kept in the environment, so that child processes have them too.
_VARIABLES = {
    "--config-path": "CONVOY_CONFIG_PATH",
    "--config-dir": "CONVOY_CONFIG_DIR",
    "--config-name": "CONVOY_CONFIG_NAME",
}
_SHORT_FLAGS = {"-cp": "--config-path", "-cd": "--config-dir", "-cn": "--config-name"}

JOBS_HOME = "~/convoy_jobs"  # stands for a Ray job's working directory, in the paths of results
SHIPPED_SCHEME = "shipped://"
GROUPS = ("env", "wrappers", "grouping", "algo", "model", "opponents", "cluster", "search", "experiment")


def project_root() -> Path:
    """The folder of the user's conf/, envs/ and outputs/.

    That is the working folder for an installed Convoy. A checkout is its own project, unless the working folder lies
    outside it and has a conf/ or an envs/.
    """
    here = Path.cwd()
    is_a_project = not here.is_relative_to(_CHECKOUT) and any((here / name).is_dir() for name in ("conf", "envs"))
    return here if _INSTALLED or (is_a_project and not _IS_SNAPSHOT) else _CHECKOUT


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


@contextmanager
def config_flags_applied(arguments: Sequence[str]) -> Iterator[list[str]]:
    """Follow `--config-path`, `--config-dir` and `--config-name`, and yield the other arguments."""
    values, rest, words = {}, [], iter(arguments)
    for word in words:
        name, equals, text = word.partition("=")
        if (flag := _SHORT_FLAGS.get(name, name)) in _VARIABLES:
            values[_VARIABLES[flag]] = _flag_value(flag, text if equals else next(words, ""))
        else:
            rest.append(word)
    before = config_variables()
    os.environ.update(values)
    try:
        yield rest
    finally:
        for variable in values:
            del os.environ[variable]
        os.environ.update(before)


def _flag_value(flag: str, text: str) -> str:
    if not text or text.startswith("-"):
        raise Refusal(f"{flag} needs a value. --help says which.")
    if flag == "--config-name" or _IS_SNAPSHOT:
        return text
    # Hydra reads a relative --config-path from the folder of main.py, so that folder is tried too.
    for start in (Path.cwd(), source_root()) if flag == "--config-path" else (Path.cwd(),):
        if (folder := start / Path(text).expanduser()).is_dir():
            return str(folder.resolve())
    raise Refusal(f"{flag}={text} is not a folder. Give the folder that holds your config files.")


def config_variables() -> dict[str, str]:
    """The environment variables that give another process this one's config flags."""
    return {variable: os.environ[variable] for variable in _VARIABLES.values() if variable in os.environ}


def config_flags() -> list[str]:
    """The config flags that are in effect, as words of a command."""
    return [f"{flag}={os.environ[variable]}" for flag, variable in _VARIABLES.items() if variable in os.environ]


def config_name() -> str:
    """The name of the primary config, whose defaults list chooses from the groups."""
    return (os.environ.get(_VARIABLES["--config-name"]) or "config").removesuffix(".yaml")


def conf_dirs() -> list[Path]:
    """The folders of configs. A file in an earlier folder hides one with the same name in a later folder."""
    if _IS_SNAPSHOT:
        return [_OUR_CONF]
    first, last = (os.environ.get(_VARIABLES[flag]) for flag in ("--config-path", "--config-dir"))
    folders = [Path(folder) for folder in (first or project_root() / "conf", _OUR_CONF, last) if folder]
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


def conf_files(folder: Path) -> list[Path]:
    """The configs in one of `conf_dirs`. The depth is limited, since `--config-dir` may name a folder of anything."""
    return [file for depth in range(3) for file in sorted(folder.glob("[!.]*/" * depth + "[!.]*.yaml"))]


def choices(group: str) -> dict[str, Path]:
    """The files of a config group, by name. The group "" holds the primary configs."""
    return dict(sorted({file.stem: file for file in files_of(group) if file.suffix == ".yaml"}.items()))


def files_of(group: str) -> list[Path]:
    """All that its folders hold, the weakest first."""
    return [file for folder in reversed(conf_dirs()) for file in (folder / group).glob("[!.]*")]


def expose_user_envs() -> None:
    """Make the modules in envs/ importable."""
    folder = project_root() / "envs"
    if folder.is_dir() and str(folder) not in sys.path:
        sys.path.append(str(folder))
