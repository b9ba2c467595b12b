"""Jobs and sweeps on a real SLURM, under the settings and limits that sites have."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from multinode.slurm_project import PATIENCE, UNTIL_TOLD, daemons, iterations

# Short jobs, which build the environment and end.
SWEEP_OF_CHECKS = [*UNTIL_TOLD, "mode=check", "hydra/launcher=slurm"]
HELD = "+hydra.launcher.additional_parameters.hold=true"
ASK_N2 = """
import os
from convoy.launch.slurm.ray_cluster import JobSteps
report = "from convoy.cluster.allocation import *; print(allocated_cpus(), allocated_gpus(), allocated_memory() // MIB)"
print(JobSteps(["n1", "n2"], os.environ).python("n2", ["-c", report]).communicate()[0])
"""
ASK_BOTH = """
from convoy.cluster.allocation import *
from convoy.launch.slurm.ray_cluster import JobSteps
report = "from convoy.cluster.allocation import *; "
report += "print(allocated_memory() // MIB, [name for name in os.environ if '_BIND' in name])"
print(JobSteps(["n1", "n2"], os.environ).python("n2", ["-c", report]).communicate()[0], end="")
print(allocated_memory() // MIB)
"""
# Stands for Apptainer: it keeps the variables and the home, and binds /etc/passwd. It knows no directory of accounts.
APPTAINER = r"""#!/bin/bash
passwd=$(tr , '\n' <<<"$3" | sed -n 's|:/etc/passwd$||p')
shift 5
exec unshare --mount sh -c 'mount --bind "$0" /etc/passwd && exec "$@"' "${passwd:-/etc/passwd}" "$IMAGES_PYTHON" "$@"
"""


def refusal(project, *command):
    done = subprocess.run(command, cwd=project.path, env=project.environment, capture_output=True, text=True)
    assert done.returncode == 2, done.stdout + done.stderr
    return done.stderr


# n1 has 3 CPUs and one GPU, n2 has 3 and two. The default is 2000 MiB for each CPU.
@pytest.mark.parametrize(
    ("options", "cpus_gpus_and_mib_on_n2"),
    [
        ("--gpus=2", "1 1 2000"),
        ("--gpus=3 --mem=3G", "1 2 3072"),
        ("--gpus=3 --cpus-per-gpu=1 --mem-per-gpu=700", "2 2 1400"),
        ("--gpus=2 --ntasks-per-gpu=2", "2 1 4000"),
        ("--ntasks=3 --gpus-per-task=1 --mem-per-cpu=500", "2 2 1000"),
        ("--gres=gpu:1 --ntasks-per-node=3", "3 1 6000"),
        ("--gres=gpu:1 --exclusive", "3 1 6000"),
        ("--gpus-per-node=1 --cpus-per-task=2", "2 1 4000"),
        ("--ntasks=5", "2 0 4000"),
    ],
)
def test_a_step_gets_all_that_the_job_has_on_its_node(project, options, cpus_gpus_and_mib_on_n2):
    wrapped = shlex.join(["python", "-c", ASK_N2])
    job_id = project.sbatch("--nodes=2", *options.split(), "--output=outputs/job.out", f"--wrap={wrapped}")
    project.wait_for_the_end(job_id)
    assert project.logs().strip() == cpus_gpus_and_mib_on_n2


@pytest.mark.parametrize(("options", "mib"), [("--mem-per-cpu=300", 600), ("--gpus=2 --mem-per-gpu=700", 700)])
def test_a_job_from_an_interactive_job_has_its_own_memory_and_unbound_steps(project, options, mib):
    project.log_in_to_an_interactive_job()
    wrapped = shlex.join(["python", "-c", ASK_BOTH])
    options = ["--nodes=2", "--cpus-per-task=2", *options.split(), "--output=outputs/job.out"]
    project.wait_for_the_end(project.sbatch(*options, f"--wrap={wrapped}"))
    assert project.logs().splitlines() == [f"{mib} []", str(mib)]


def test_a_job_trains_on_uneven_gpus_with_private_nodes_no_exports_and_another_default_cluster(project, slurm):
    # PrivateData hides nothing from root, so this job's scontrol asks as an ordinary user.
    (folder := project.path / "bin").mkdir()
    as_nobody = "setpriv --reuid=nobody --regid=nogroup --clear-groups"
    (folder / "scontrol").write_text(f'#!/bin/sh\nexec {as_nobody} {shutil.which("scontrol")} "$@"\n')
    (folder / "scontrol").chmod(0o755)
    asked = subprocess.run([folder / "scontrol", "show", "node", "n2"], env=project.environment, capture_output=True)
    assert b"permission denied" in asked.stdout + asked.stderr
    project.load_what_export_none_drops()
    project.load_in_jobs(PATH=f"{folder}:{project.environment['PATH']}", SLURM_CLUSTERS="elsewhere")

    options = ["--nodes=2", "--gpus=3", "--cpus-per-task=1", "--export=NONE"]
    job_id = project.sbatch(*options, "jobs/train.sbatch", *UNTIL_TOLD, "cluster.runners=2", "run_dir=outputs/run")
    project.wait_for(lambda: iterations(project.path / "outputs/run"))
    assert sorted(re.search(r"--static_resource_list=\S*\bGPU,(\d)", line)[1] for line in project.raylets()) == [
        "1",
        "2",
    ]
    assert project.built() == {"as submitted on n1", "as submitted on n2"}
    (project.path / "enough").touch()
    assert project.wait_for_the_end(job_id)["ExitCode"] == "0:0", project.logs()


def test_the_memory_check_reads_the_allocation(project):
    replay = ["experiment=debug", "algo=qmix", "algo.replay_size=1000000000", "mode=check"]
    message = refusal(project, "srun", "--mem=2G", "python", "src/main.py", *replay)
    # 80% of 2 GiB, less what Python and PyTorch have taken, which is below 1 GiB.
    assert 0.8 < float(re.search(r"but (\S+) GiB is allowed", message)[1]) < 1.6


def test_direct_runs_and_sweeps_keep_to_the_allocated_cpus(project):
    inside = ["srun", "--cpus-per-task=2", "python", "src/main.py", "experiment=debug"]
    assert "need 4 CPUs, and SLURM has allocated 2" in refusal(project, *inside, "cluster.runners=4")
    sweep = ["-m", "seed=0,1,2", "cluster.runners=2", "hydra/launcher=parallel", "hydra.launcher.n_jobs=2"]
    assert "2 jobs at a time need 4 CPUs, and SLURM has allocated 2" in refusal(project, *inside, *sweep)
    count = "from convoy.cluster.resources import cores; print(cores())"  # this SLURM sets no affinity
    assert project.run("srun", "--cpus-per-task=1", "python", "-c", count) == "1"


def test_a_sweep_from_an_interactive_job_is_several_unbound_arrays_that_keep_to_its_parallelism(project):
    project.log_in_to_an_interactive_job()
    project.edit("jobs/train.sbatch", "# module load python/3.11 cuda/12.8", "env >>variables")
    typed = [*SWEEP_OF_CHECKS, "seed=0,1,2", "hydra.launcher.array_parallelism=2", "hydra.launcher.cpus_per_task=1"]
    with project.sweep(*typed) as (sweep, opening):
        ids = re.findall(r"as job (\w+)", opening)
        assert sweep.wait(PATIENCE) == 0, project.logs()
        assert len(re.findall(r"finished .*seed-\d", sweep.stdout.read())) == 3
    first, second, third = map(project.job, ids)
    assert first["ArrayJobId"] == second["ArrayJobId"] != third["JobId"]  # MaxArraySize is 2
    assert third["StartTime"] >= max(first["EndTime"], second["EndTime"])  # though there was room for it
    assert not re.findall(r"^SLURM_(?:\w+_BIND|STEP|GPU)", (project.path / "variables").read_text(), re.MULTILINE)


def test_python_in_an_image_knows_a_directory_account_and_ignores_the_users_packages(project, tmp_path):
    (folder := project.path / "bin").mkdir()
    (tmp_path / "directory").write_text("ada:x:0:0::/home/ada:/bin/sh\n")
    ask_directory = f'mount --bind {tmp_path}/directory /etc/passwd && exec {shutil.which("getent")} "$@"'
    getent = f'#!/bin/sh\nexec unshare --mount sh -c {shlex.quote(ask_directory)} sh "$@"\n'
    for name, text in ("apptainer", APPTAINER), ("getent", getent):
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    python = os.path.realpath(sys.executable)  # outside a virtual environment, as the image's is
    project.environment |= {"PATH": f"{folder}:{project.environment['PATH']}", "IMAGES_PYTHON": python}
    report = "import os, pwd, site; print(pwd.getpwuid(os.getuid()).pw_name, site.ENABLE_USER_SITE)"
    assert project.run("srun", "jobs/apptainer-python", "-c", report) == "ada False"


@pytest.fixture
def impatient(slurm):
    """A slurm.conf for clients that wait 2 s for an answer."""
    conf = slurm.with_name("impatient.conf")
    conf.write_text(slurm.read_text().replace("MessageTimeout=60", "MessageTimeout=2"))
    return conf


@contextmanager
def controller_stalled(slurm):
    pid = int(slurm.with_name("slurmctld.pid").read_text())
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_script_whose_submission_timed_out_is_in_the_queue_once(project, slurm, impatient):
    (script := project.path / "job.sh").write_text("#!/bin/sh\n#SBATCH --hold\n")
    code = f"from convoy.launch.slurm.commands import submit; print(submit({str(script)!r}, None)[0])"
    environment, pipe = project.environment | {"SLURM_CONF": str(impatient)}, subprocess.PIPE
    with controller_stalled(slurm):
        client = subprocess.Popen([sys.executable, "-c", code], env=environment, stdout=pipe, stderr=pipe, text=True)
        assert re.search("sbatch failed: .*timed out.* Trying again in 1 s", client.stderr.readline())
    number = client.communicate(timeout=PATIENCE)[0]
    assert project.run("squeue", "--noheader", "--states=pending", "--format=%i").split() == [number.strip()]


def test_a_job_is_requeued_though_the_controller_is_busy_at_the_warning(project, slurm, impatient):
    project.load_in_jobs(SLURM_CONF=impatient)
    job_id = project.sbatch("jobs/train.sbatch", *UNTIL_TOLD)
    project.wait_for(lambda: "Ray is up" in project.logs())
    (pid,) = [pid for pid, (line, _) in project.processes().items() if "convoy.launch.slurm.job" in line]
    with controller_stalled(slurm):
        os.kill(pid, signal.SIGUSR1)
        deadline = time.monotonic() + PATIENCE
        while "Trying again in 1 s" not in project.logs():
            assert Path("/proc", str(pid)).exists(), project.logs()
            assert time.monotonic() < deadline, project.logs()
            time.sleep(0.5)
    project.wait_for(lambda: project.job(job_id)["Restarts"] == "1")


@pytest.fixture(scope="module")
def both_clusters(slurm):
    with daemons("slurm_start_far", slurm.parent, ["slurmdbd", "mariadbd"]):
        yield slurm.with_name("both.conf")


def test_a_sweep_waits_for_its_job_on_another_cluster_which_runs_the_snapshot_without_exports(project, both_clusters):
    project.environment["SLURM_CONF"] = str(both_clusters)
    project.load_what_export_none_drops()
    project.edit("jobs/train.sbatch", "##SBATCH --account=my-project", "#SBATCH --clusters=far --export=NONE")
    (project.path / "studies").mkdir()
    (project.path / "studies/mine.yaml").write_text("defaults: [config, _self_]\nmode: check\n")
    flags = "--config-dir=studies", "--config-name=mine"
    with project.sweep(*flags, *UNTIL_TOLD, "hydra/launcher=slurm", HELD) as (sweep, opening):
        shutil.rmtree(project.path / "studies")
        job_id, log = re.search(r"as job (5\d{3}) on cluster far, with its output in (.*)", opening).groups()
        project.edit("envs/told.py", "as submitted", "edited")
        project.run("scontrol", "--clusters=far", "release", job_id)
        assert sweep.wait(PATIENCE) == 0, project.logs()
    assert "All checks passed" in Path(log).read_text()
    assert project.built() == {"as submitted on f1"}


def test_a_sweep_submits_no_job_that_is_still_in_the_queue(project):
    with project.sweep(*SWEEP_OF_CHECKS, "seed=0", HELD) as (_, opening):
        first = re.search(r"as job (\d+)", opening)[1]
    with project.sweep(*SWEEP_OF_CHECKS, "seed=0,1", HELD) as (sweep, opening):
        assert "Submitted" not in opening
        assert sweep.wait(PATIENCE) == 2
    project.run("scancel", first)
    with project.sweep(*SWEEP_OF_CHECKS, "seed=0,1", HELD) as (_, opening):
        assert opening.count("Submitted") == 2


def test_the_printed_scancel_ends_a_sweep_on_another_cluster(project, both_clusters):
    project.environment |= {"SLURM_CONF": str(both_clusters), "SBATCH_CLUSTERS": "far"}
    with project.sweep(*SWEEP_OF_CHECKS, "seed=0,1", HELD) as (sweep, _):
        sweep.send_signal(signal.SIGINT)
        command = re.search(r"To end them: (.*)", sweep.stdout.read())[1]
    waiting = ["squeue", "--clusters=far", "--noheader", "--states=pending", "--format=%i"]
    assert len(re.findall(r"^\d+$", project.run(*waiting), re.MULTILINE)) == 2  # its MaxArraySize is 1
    project.run(*shlex.split(command))
    assert not re.search(r"\d", project.run(*waiting))
