"""Slips in a command or a file are refused with their cause, and never end in a traceback."""

import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

import convoy
from convoy import cli

ODD = ["0", "-1", "1", "3", "0.5", "1e12", "1e400", "nan", "true", "null", "''", "text", "[]", "[0]", "[a]", "{a:1}"]
ODD += ["${seed}", "${nowhere}", "???", "99999999999999999999"]
BASES = ["algo=ppo", "algo=qmix model=gru", "env=drone algo=cc_ppo", "env=custom env.factory=example_env.make"]


def keys_of(node, prefix=""):
    for name, value in node.items():
        yield f"{prefix}{name}"
        yield from keys_of(value, f"{prefix}{name}.") if isinstance(value, dict) else ()


KEYS = {base: list(keys_of(OmegaConf.to_container(convoy.compose(*base.split())))) for base in BASES}


@settings(max_examples=30)
@given(st.data(), st.sampled_from(BASES))
def test_any_config_passes_or_is_refused(data, base):
    slips = data.draw(st.dictionaries(st.sampled_from(KEYS[base]), st.sampled_from(ODD), min_size=1, max_size=2))
    with suppress(convoy.Refusal):
        plan = convoy.check(convoy.compose("experiment=debug", *base.split(), *map("=".join, slips.items())))
        assert plan.shares.num_envs * plan.shares.steps == plan.config.algo.batch_size


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("env.n_agents=true", "true and false are no numbers"),
        ("seed=true", "true and false are no numbers"),
        ("model.hidden=[true]", "true and false are no numbers"),
        ("algo.lr=true", "true and false are no numbers"),
        ("cluster.threads=100000", "less than or equal to 512"),
        ("env=custom env.factory=3", "must have the form module.name"),
        ("env=spread env.max_agents=1e12", "less than or equal to 100000"),
        ("env=gymnasium env.id=Pendulum-v1 env.n_agents=1e12", "less than or equal to 100000"),
        ("limits.hang_seconds=1e12", "limits.hang_seconds=1000000000000.0 is not valid"),
    ],
)
def test_a_value_that_makes_no_sense_is_refused(typed, said, capsys):
    assert cli.main(["mode=check", *typed.split()]) == 2
    assert said in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("when:\nseed: 1", "`when` must be keys with values"),
        ("variants:\n  when: {algo.name: ppo}\n  seed: 1", "a dash before each `when`"),
        ("variants: [ppo]", "each of `variants` must hold keys"),
        ("hello", "not a list or a single value"),
        ("wandb: {group: 'costs ${'}", r"write \${"),
        ("defaults: debug", "a dash before each entry"),
        ("algo: 3", "algo"),
    ],
)
def test_a_slip_in_an_experiment_is_refused(text, said, own_conf, capsys):
    own_conf("experiment/own.yaml", text)
    assert cli.main(["mode=check", "experiment=own"]) == 2
    assert said in capsys.readouterr().err


@pytest.mark.slow
def test_the_check_neither_builds_networks_that_would_not_fit_nor_imports_ray():
    code = (
        "import re, sys; from convoy import cli;"
        "large = cli.main(['mode=check', 'model=gru', 'model.memory=16384', 'limits.memory_gb=1']);"
        "usual = cli.main(['mode=check']);"
        "peak = re.search('VmHWM:(.*)kB', open('/proc/self/status').read())[1];"  # ru_maxrss would count pytest's too
        "print(large, usual, 'ray' in sys.modules, int(peak) / 2**20)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    *outcomes, peak = done.stdout.split()[-4:]
    assert outcomes == ["2", "0", "False"]
    assert "Lower model.hidden or model.memory" in done.stderr
    assert float(peak) < 1.5  # GiB; the GRU's weights alone are 3


@pytest.mark.parametrize("group", ["experiment", "tuned", "algo"])
@pytest.mark.parametrize(
    ("text", "encoding", "said"),
    [
        ("# Köln\n", "cp1252", "mine.yaml is not in UTF-8: line 2"),
        ("loss:\n\xa0\xa0a: 1\n", "utf-8", "mine.yaml, line 3, has a no-break space"),
        ("loss:\n\xa0\xa0a: 1\n  b: 2\n", "utf-8", "mine.yaml, line 3, has a no-break space"),
        ("lr:\xa01\n", "utf-8", "mine.yaml, line 2, has a no-break space"),
    ],
)
def test_a_fault_that_no_editor_shows_is_named(group, text, encoding, said, own_conf, tmp_path, capsys):
    own_conf(f"{group}/mine.yaml", "")
    first = "defaults: [ppo, _self_]" if group == "algo" else "seed: 1"
    (tmp_path / "conf" / group / "mine.yaml").write_text(f"{first}\n{text}", encoding)
    assert cli.main(["mode=check", *[f"{group}=mine"] * (group != "tuned")]) == 2
    assert said in capsys.readouterr().err


def test_a_no_break_space_in_a_comment_or_a_text_is_no_fault(own_conf):
    own_conf("experiment/mine.yaml", "# Note:\xa0mine\nwandb:\n  group: 'a:\xa0b'\n  project: 10\xa0km")
    assert convoy.compose("experiment=mine").wandb.project == "10\xa0km"


@pytest.mark.parametrize("file", ["experiment/mine.YAML", "algo/mine.yml", "tuned/mine.yaml.txt"])
def test_a_file_with_another_ending_is_to_be_renamed(file, own_conf, capsys):
    own_conf(file, "seed: 1")
    group = file.partition("/")[0]
    assert cli.main(["mode=check", *[f"{group}=mine"] * (group != "tuned")]) == 2
    assert f"{file} is not read, since its name must end in .yaml. Rename it to mine.yaml." in capsys.readouterr().err


@pytest.mark.parametrize("mode", ["check", "eval"])
def test_a_comma_in_a_path_is_to_be_quoted(mode, capsys):
    assert cli.main([f"mode={mode}", "run_dir=a,b"]) == 2
    assert """quote it: "run_dir='a,b'".""" in capsys.readouterr().err
    assert convoy.compose("run_dir='a,b'").run_dir == "a,b"
