"""A copy of the project that a test may edit, and from which it submits jobs to a real SLURM."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
PATIENCE = 300
# It goes on until the test makes the file `enough`, whatever the machine's speed.
UNTIL_TOLD = [
    "experiment=debug",
    "env=custom",
    "env.factory=told.make",
    "stop.iterations=null",
    "stop.return=100",
    "cluster.compile=false",
    "eval.episodes=0",
]
TOLD = """
import os, time
from pathlib import Path
import gymnasium

VERSION = "as submitted"


class Told(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {{}}

    def step(self, action):
        time.sleep(0.02)  # so that a job that waits for the test leaves it the processor
        return 0, 100.0 * Path({project!r}, "enough").exists(), True, False, {{}}


def make(note="", broken=False):
    if broken:
        os._exit(7)
    with open("built", "a") as file:  # relative paths start in the project, on every node
        print(VERSION, os.environ["SLURMD_NODENAME"], sep=" on ", file=file)
    return Told()
"""


@contextmanager
def daemons(script, folder, programs):
    """Those that a script of this folder starts."""
    missing = [name for name in programs if not shutil.which(name)]
    interfaces = [name for name, state in psutil.net_if_stats().items() if state.isup]
    if missing or os.geteuid() or interfaces != ["lo"]:
        reason = f"needs SLURM (missing: {missing}) and root, inside tests/bin/loopback-only"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    command = [Path(__file__).with_name(script), folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        yield


class Project:
    def __init__(self, path, slurm_conf):
        self.path = path
        for part in ("src", "envs", "conf", "jobs"):
            shutil.copytree(ROOT / part, path / part, ignore=shutil.ignore_patterns("__pycache__"))
        (path / "outputs").mkdir()
        (path / "envs/told.py").write_text(TOLD.format(project=str(path)))
        self.environment = os.environ | {
            "SLURM_CONF": str(slurm_conf),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        }

    def run(self, *command):
        done = subprocess.run(command, cwd=self.path, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def sbatch(self, *arguments, command="sbatch"):
        return self.run(command, "--parsable", *arguments)

    def log_in_to_an_interactive_job(self):
        """Later commands have the variables of its shell. It has a GPU, and is bound to a core and its memory."""
        job = ["salloc", "--gpus-per-node=1", "--mem=1G", "srun", "--cpu-bind=mask_cpu:0x1", "--mem-bind=local"]
        self.environment = dict(line.split("=", 1) for line in self.run(*job, "env", "--null").split("\0") if line)
        assert {"SLURM_CPU_BIND", "SLURM_MEM_BIND", "SLURM_STEP_GPUS", "SLURM_MEM_PER_NODE"} <= self.environment.keys()

    def job(self, job_id):
        return dict(re.findall(r"(\S+?)=(\S*)", self.run("scontrol", "show", "job", job_id)))

    def edit(self, name, old, new):
        text = (self.path / name).read_text()
        assert old in text
        (self.path / name).write_text(text.replace(old, new))

    def load_in_jobs(self, **variables):
        """As a site's modules do."""
        lines = "\n".join(f"export {name}={shlex.quote(str(value))}" for name, value in variables.items())
        self.edit("jobs/train.sbatch", "# End of the site's", f"{lines}\n# End of the site's")

    def load_what_export_none_drops(self):
        self.load_in_jobs(**{name: self.environment[name] for name in ("PATH", "HOME")})

    def built(self):
        """Which version of the environment was built on which node."""
        return set((self.path / "built").read_text().splitlines())

    def logs(self):
        patterns = "outputs/*.out", "outputs/sweep/slurm/*.out"  # not **, which trips when a snapshot is renamed
        return "\n".join(log.read_text() for pattern in patterns for log in sorted(self.path.glob(pattern)))

    def wait_for(self, condition):
        deadline = time.monotonic() + PATIENCE
        while True:
            queue = self.run("squeue", "--noheader")
            if found := condition():
                return found
            assert queue, f"No job is left:\n{self.logs()}"
            assert time.monotonic() < deadline, f"{queue}\n{self.logs()}"
            time.sleep(0.25)

    def wait_for_the_end(self, job_id):
        self.wait_for(lambda: job_id not in self.run("squeue", "--noheader", "--array", "--format=%i").split())
        return self.job(job_id)

    def processes(self):
        """Those of its jobs, by pid."""
        found = {}
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("SLURM_SUBMIT_DIR") == str(self.path):
                    found[process.pid] = (" ".join(process.cmdline()), process.environ())
        return found

    def raylets(self):
        """The command lines of its jobs' Ray nodes."""
        return [line for line, _ in self.processes().values() if line.partition(" ")[0].endswith("/raylet")]

    @contextmanager
    def sweep(self, *typed):
        """The command once it waits, and what it has printed until then."""
        command = [sys.executable, "src/main.py", "-m", *typed, "hydra.sweep.dir=outputs/sweep"]
        with subprocess.Popen(command, cwd=self.path, env=self.environment, stdout=subprocess.PIPE, text=True) as sweep:
            try:
                yield sweep, "".join(takewhile(lambda line: not line.startswith("Waiting"), sweep.stdout))
            finally:
                sweep.kill()


def iterations(run_dir):
    metrics = run_dir / "metrics.jsonl"
    return [json.loads(line)["iteration"] for line in metrics.read_text().split("\n")[:-1]] if metrics.exists() else []


def summary(run_dir):
    return json.loads((run_dir / "summary.json").read_text())
