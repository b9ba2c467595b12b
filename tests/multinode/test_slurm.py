"""jobs/train.sbatch and sweeps on a real SLURM of two nodes, from a copy of the project that the tests may edit."""

import re
import time

import psutil
import yaml

from multinode.slurm_project import PATIENCE, UNTIL_TOLD, iterations, summary


def test_a_job_on_two_nodes_is_requeued_at_its_time_limit_and_resumes_as_submitted(project):
    project.log_in_to_an_interactive_job()  # whose GPU and binding are not this job's
    note = """a b, "c" [d] 'e' $(f)"""
    typed = [*UNTIL_TOLD, "cluster.runners=2", "+env.kwargs.note='" + note.replace("'", "\\'") + "'"]
    job_id = project.sbatch("--nodes=2", "--cpus-per-task=1", "--time=60", "jobs/train.sbatch", *typed)
    (run_dir,) = project.wait_for(lambda: [run for run in project.path.glob("outputs/custom_ppo/*") if iterations(run)])

    processes = project.processes().values()
    raylets = project.raylets()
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
    assert project.built() == {"as submitted on n1", "as submitted on n2"}
    assert not any(token.encode() in file.read_bytes() for file in project.path.rglob("*") if file.is_file())
    assert project.processes() == {}


def test_plain_sbatch_refuses_files_that_changed_in_the_queue_and_submit_keeps_them_without_exports(project):
    project.load_what_export_none_drops()
    typed = ["--hold", "--export=NONE", "--nodelist=n2", "--gpus-per-node=1", "jobs/train.sbatch"]
    typed += [*UNTIL_TOLD, "run_dir=outputs/run"]
    plain, frozen = project.sbatch(*typed), project.sbatch(*typed, command="jobs/submit")
    time.sleep(1.1)  # SLURM keeps whole seconds
    project.edit("envs/told.py", "as submitted", "edited")
    project.run("scontrol", "release", f"{plain},{frozen}")

    assert project.wait_for_the_end(plain)["ExitCode"] == "2:0"
    assert "envs/told.py changed while this job was waiting" in project.logs()
    project.wait_for(lambda: iterations(project.path / "outputs/run"))
    assert project.built() == {"as submitted on n2"}
    (raylet,) = project.raylets()
    assert re.search(r"--static_resource_list=\S*\bGPU,1\b", raylet)  # of the node's two
    ours = project.processes()
    listening = [it for it in psutil.net_connections() if it.status == "LISTEN" and it.pid in ours]
    assert {it.laddr.ip.removeprefix("::ffff:") for it in listening} == {"127.0.0.1"}  # since it has one node

    # TERM from scancel saves a checkpoint, and must not bring the job back.
    project.run("scancel", frozen)
    ended = project.wait_for_the_end(frozen)
    assert (ended["JobState"], ended["Restarts"]) == ("CANCELLED", "0")
    assert summary(project.path / "outputs/run")["status"] == "interrupted"
    assert project.processes() == {}


def test_a_sweep_is_an_array_whose_jobs_outlast_a_failure_a_warning_and_pre_emption(project):
    project.edit("jobs/train.sbatch", "##SBATCH --partition=gpu", "#SBATCH --partition=other")
    project.edit("jobs/train.sbatch", "# module load python/3.11 cuda/12.8", "export LOADED=yes")
    typed = [*UNTIL_TOLD, "+env.kwargs.broken=true,false", "hydra.launcher.timeout_min=45"]
    with project.sweep("cluster=slurm", *typed) as (sweep, opening):
        broken, healthy = re.findall(r"as job (\d+_\d+)", opening)
        project.edit("envs/told.py", "as submitted", "edited")
        job = project.job(healthy)
        assert (job["Partition"], job["TimeLimit"], job["CPUs/Task"]) == ("other", "00:45:00", "2")
        assert project.wait_for_the_end(broken)["ExitCode"] == "7:0"
        (run_dir,) = project.wait_for(lambda: [run for run in project.path.glob("outputs/sweep/*") if iterations(run)])
        jobs = [variables for line, variables in project.processes().values() if "convoy.launch.slurm.job" in line]
        assert {variables["LOADED"] for variables in jobs} == {"yes"}

        project.run("scancel", "--batch", "--signal=USR1", healthy)  # as SLURM does before the time limit
        project.wait_for(lambda: project.job(healthy)["Restarts"] == "1")
        warned_at = summary(run_dir)["iterations"]
        project.wait_for(lambda: len(iterations(run_dir)) > warned_at > 0)

        project.sbatch("--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true")
        project.wait_for(lambda: project.job(healthy)["Restarts"] == "2")
        (project.path / "enough").touch()
        output = sweep.communicate(timeout=PATIENCE)[0]

    assert sweep.returncode == 1
    assert re.search(r"failed with 7 .*broken-True", output)
    assert re.search(r"finished .*broken-False", output)
    resumed_at = [int(number) for number in re.findall(r"Resuming after iteration (\d+)", project.logs())]
    assert resumed_at[0] == warned_at < resumed_at[1]  # both signals made a checkpoint
    assert iterations(run_dir) == list(range(1, summary(run_dir)["iterations"] + 1))
    assert "edited" not in (project.path / "built").read_text()
    assert project.processes() == {}
