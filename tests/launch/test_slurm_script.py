"""The script that a sweep gives to sbatch. tests/multinode runs it on a real SLURM."""

from pathlib import Path

import pytest

import convoy
from convoy.config.overrides import parse
from convoy.launch.settings import SweepSettings
from convoy.launch.slurm.commands import cpu_counts
from convoy.launch.slurm.script import BatchScript


def script_for(*typed):
    settings = SweepSettings(parse(["hydra.sweep.dir=/sweep", *typed]))
    return BatchScript(settings.launcher_keys("slurm"), settings.typed_keys(), settings.folder)


def directives(text):
    return {line.removeprefix("#SBATCH --") for line in text.splitlines() if line.startswith("#SBATCH")}


def test_the_launchers_keys_win_over_the_sites_script():
    """jobs/train.sbatch has --time=04:00:00, --cpus-per-task=2 and an --output of its own."""
    keys = "gpus_per_node=1", "timeout_min=120", "array_parallelism=5", "mem_gb=8", "comment='a b'", "setup=[hostname]"
    more = (
        "+hydra.launcher.additional_parameters={mail_type:END}",
        "+hydra.launcher.additional_parameters.dependency=afterok:3",
    )
    text = script_for(*(f"hydra.launcher.{key}" for key in keys), *more).text(Path("/sent"), range(20, 40), after="7")
    assert directives(text) == {
        *("job-name=convoy", "cpus-per-task=2", "nodes=1", "ntasks-per-node=1", "requeue", "open-mode=append"),
        *("gpus-per-node=1", "time=120", "mem=8G", "comment='a b'", "mail-type=END", "signal=B:USR1@120"),
        *("array=0-19%5", "output=/sweep/slurm/%A_%a.out", "dependency=afterok:3,afterany:7"),
    }
    assert text.index(".venv/bin/activate") < text.index("\nhostname\n") < text.index("PYTHONPATH=/sent/code/src:")


def test_one_job_is_no_array_and_a_typed_null_lifts_the_sites_option():
    found = directives(script_for("hydra.launcher.cpus_per_task=null").text(Path("/sent"), range(1), after=None))
    assert {"time=04:00:00", "output=/sweep/slurm/%j.out"} <= found
    assert not [line for line in found if line.startswith(("array", "cpus-per-task", "dependency"))]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("hydra.launcher.nodes=2", "one node and one task"),
        ("hydra.launcher.array_parallelism=0", "array_parallelism=0 must be a whole number, and at least 1"),
        ("hydra.launcher.partitoin=a", "does not fit hydra/launcher=slurm"),
        ("hydra.sweep.dir='/100%'", "reads the %"),
    ],
)
def test_what_an_array_cannot_do_is_refused(typed, message):
    with pytest.raises(convoy.Refusal, match=message):
        script_for(typed)


def test_slurms_short_form_of_cpu_counts():
    assert cpu_counts("72(x2),36,8(x3)") == [72, 72, 36, 8, 8, 8]
