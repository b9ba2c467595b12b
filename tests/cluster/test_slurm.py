"""jobs/train.sbatch and sweeps on a real SLURM of two nodes, from a copy of the project that the tests may edit."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import psutil
import pytest
import yaml

ROOT = Path(__file__).parents[2]
PATIENCE = 300
# It goes on until the test makes the file `enough`, whatever the machine's speed.
UNTIL_TOLD = ["experiment=debug", "env=custom", "env.factory=told.make", "stop.iterations=null", "stop.return=100"]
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
        time.sleep(0.005)
        return 0, 100.0 * Path({project!r}, "enough").exists(), True, False, {{}}


def make(note="", broken=False):
    if broken:
        os._exit(7)
    with open("built", "a") as file:  # relative paths start in the project, on every node
        print(VERSION, os.environ["SLURMD_NODENAME"], sep=" on ", file=file)
    return Told()
"""


@pytest.fixture(scope="module")
def slurm():
    missing = [name for name in ("slurmctld", "slurmd", "sbatch", "munged") if not shutil.which(name)]
    interfaces = [name for name, state in psutil.net_if_stats().items() if state.isup]
    if missing or os.geteuid() or interfaces != ["lo"]:
        reason = f"needs SLURM (missing: {missing}) and root, inside tests/bin/loopback-only"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    with tempfile.TemporaryDirectory(prefix="slurm", dir="/tmp") as folder:  # short, for its sockets
        script = Path(__file__).with_name("slurm_start")
        with subprocess.Popen([script, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as daemons:
            assert daemons.stdout.readline() == "ready\n"
            yield Path(folder, "slurm.conf")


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

    def job(self, job_id):
        return dict(re.findall(r"(\S+?)=(\S*)", self.run("scontrol", "show", "job", job_id)))

    def edit(self, name, old, new):
        text = (self.path / name).read_text()
        assert old in text
        (self.path / name).write_text(text.replace(old, new))

    def logs(self):
        return "\n".join(log.read_text() for log in sorted(self.path.glob("outputs/**/*.out")))

    def wait_for(self, condition):
        deadline = time.monotonic() + PATIENCE
        while True:
            queue = self.run("squeue", "--noheader")
            if found := condition():
                return found
            assert queue, f"No job is left:\n{self.logs()}"
            assert time.monotonic() < deadline, f"{queue}\n{self.logs()}"
            time.sleep(1)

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


@pytest.fixture
def project(slurm, tmp_path):
    project = Project(tmp_path / "my project", slurm)
    yield project
    project.run("scancel", "--me")


def iterations(run_dir):
    metrics = run_dir / "metrics.jsonl"
    return [json.loads(line)["iteration"] for line in metrics.read_text().split("\n")[:-1]] if metrics.exists() else []


def summary(run_dir):
    return json.loads((run_dir / "summary.json").read_text())


def test_a_job_on_two_nodes_is_requeued_at_its_time_limit_and_resumes_as_submitted(project):
    note = """a b, "c" [d] 'e' $(f)"""
    typed = [*UNTIL_TOLD, "cluster.runners=2", "+env.kwargs.note='" + note.replace("'", "\\'") + "'"]
    job_id = project.sbatch("--nodes=2", "--cpus-per-task=1", "--time=60", "jobs/train.sbatch", *typed)
    (run_dir,) = project.wait_for(lambda: [run for run in project.path.glob("outputs/custom_ppo/*") if iterations(run)])

    processes = project.processes().values()
    raylets = [line for line, _ in processes if line.split()[0].endswith("/raylet")]
    assert sorted(re.search(r"--node_ip_address=(\S+)", line)[1] for line in raylets) == ["127.0.0.2", "127.0.0.3"]
    assert all(re.search(r"--static_resource_list=\S*\bCPU,1\b", line) for line in raylets)  # of each node's three
    assert not any("GPU," in line for line in raylets)
    assert not any("dashboard/dashboard.py" in line for line, _ in processes)  # which would ask for cloud metadata
    (token,) = {variables["RAY_AUTH_TOKEN"] for _, variables in processes if "RAY_AUTH_TOKEN" in variables}
    assert not any(token in line for line, _ in processes)

    project.edit("envs/told.py", "as submitted", "edited")
    project.edit("conf/algo/ppo.yaml", "gamma: 0.99", "gamma: 0.5")
    project.edit("src/convoy/cli.py", "import argparse", "half an edit")
    project.run("scontrol", "update", f"JobId={job_id}", "EndTime=now+110")  # so SLURM's own warning is due
    project.wait_for(lambda: project.job(job_id)["Restarts"] == "1")
    project.run("scontrol", "update", f"JobId={job_id}", "TimeLimit=60")
    before = summary(run_dir)
    assert before["status"] == "interrupted"
    (project.path / "enough").touch()

    ended = project.wait_for_the_end(job_id)
    assert (ended["JobState"], ended["ExitCode"]) == ("COMPLETED", "0:0"), project.logs()
    after = summary(run_dir)
    assert (after["status"], after["id"]) == ("finished", before["id"])
    assert f"Resuming after iteration {before['iterations']}," in project.logs()
    assert iterations(run_dir) == list(range(1, after["iterations"] + 1))
    config = yaml.safe_load((run_dir / "config.yaml").read_text())
    assert (config["env"]["kwargs"]["note"], config["algo"]["gamma"]) == (note, 0.99)
    assert set((project.path / "built").read_text().splitlines()) == {"as submitted on n1", "as submitted on n2"}
    assert not any(token.encode() in file.read_bytes() for file in project.path.rglob("*") if file.is_file())
    assert project.processes() == {}


def test_plain_sbatch_refuses_files_that_changed_in_the_queue_and_submit_keeps_them(project):
    typed = ["--hold", "--gpus-per-node=1", "jobs/train.sbatch", *UNTIL_TOLD, "run_dir=outputs/run"]
    plain, frozen = project.sbatch(*typed), project.sbatch(*typed, command="jobs/submit")
    time.sleep(1.1)  # SLURM keeps whole seconds
    project.edit("envs/told.py", "as submitted", "edited")
    project.run("scontrol", "release", f"{plain},{frozen}")

    assert project.wait_for_the_end(plain)["ExitCode"] == "2:0"
    assert "envs/told.py changed while this job was waiting" in project.logs()
    project.wait_for(lambda: iterations(project.path / "outputs/run"))
    assert set((project.path / "built").read_text().splitlines()) == {"as submitted on n2"}
    (raylet,) = [line for line, _ in project.processes().values() if line.split()[0].endswith("/raylet")]
    assert re.search(r"--static_resource_list=\S*\bGPU,1\b", raylet)  # of the node's two

    # TERM from scancel saves a checkpoint, and must not bring the job back.
    project.run("scancel", frozen)
    ended = project.wait_for_the_end(frozen)
    assert (ended["JobState"], ended["Restarts"]) == ("CANCELLED", "0")
    assert summary(project.path / "outputs/run")["status"] == "interrupted"
    assert project.processes() == {}


def test_a_sweep_is_an_array_whose_jobs_outlast_a_failure_a_warning_and_pre_emption(project):
    project.edit("jobs/train.sbatch", "##SBATCH --partition=gpu", "#SBATCH --partition=other")
    project.edit("jobs/train.sbatch", "# module load python/3.11 cuda/12.8", "export LOADED=yes")
    typed = [*UNTIL_TOLD, "+env.kwargs.broken=true,false", "hydra.sweep.dir=outputs/sweep"]
    command = [sys.executable, "src/main.py", "-m", "cluster=slurm", *typed, "hydra.launcher.timeout_min=45"]
    sweep = subprocess.Popen(command, cwd=project.path, env=project.environment, stdout=subprocess.PIPE, text=True)
    try:
        opening = "".join(takewhile(lambda line: not line.startswith("Waiting"), sweep.stdout))
        broken, healthy = re.findall(r"as job (\d+_\d+)", opening)
        project.edit("envs/told.py", "as submitted", "edited")
        job = project.job(healthy)
        assert (job["Partition"], job["TimeLimit"], job["CPUs/Task"]) == ("other", "00:45:00", "2")
        assert project.wait_for_the_end(broken)["ExitCode"] == "7:0"
        (run_dir,) = project.wait_for(lambda: [run for run in project.path.glob("outputs/sweep/*") if iterations(run)])
        assert {variables["LOADED"] for line, variables in project.processes().values() if "submitit" in line} == {
            "yes"
        }

        project.run("scancel", "--signal=USR2", healthy)  # as SLURM does before the time limit
        project.wait_for(lambda: project.job(healthy)["Restarts"] == "1")
        warned_at = summary(run_dir)["iterations"]
        project.wait_for(lambda: len(iterations(run_dir)) > warned_at > 0)

        project.sbatch("--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true")
        project.wait_for(lambda: project.job(healthy)["Restarts"] == "2")
        (project.path / "enough").touch()
        output = sweep.communicate(timeout=PATIENCE)[0]
    finally:
        sweep.kill()
        sweep.communicate()

    assert sweep.returncode == 1
    assert re.search(r"failed with 7 .*broken-True", output)
    assert re.search(r"finished .*broken-False", output)
    resumed_at = [int(number) for number in re.findall(r"Resuming after iteration (\d+)", project.logs())]
    assert resumed_at[0] == warned_at < resumed_at[1]  # both signals made a checkpoint
    assert iterations(run_dir) == list(range(1, summary(run_dir)["iterations"] + 1))
    assert "edited" not in (project.path / "built").read_text()
    assert project.processes() == {}
