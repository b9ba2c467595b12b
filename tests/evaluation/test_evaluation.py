"""`mode=eval`, and the final evaluation that it shares with training."""

import json

import imageio_ffmpeg
import numpy as np
import pytest
import yaml
from PIL import Image, ImageSequence

import convoy
from convoy.launch.modes import evaluate
from convoy.runs import console
from evaluation.test_load import play

SHOWCASE = ("env=two_step", "env._target_=toy_envs.showcase.Showcase", "+env.pay=1", "+env.fails=false")
POLES = ("env=cartpole", "checkpoint.seconds=0", "algo.lr=0.01")  # keeps iterations 1, 2 and 3


def again(run, *overrides):
    return evaluate([f"run_dir='{run}'", *overrides])


def test_the_interval_is_students(trained, capsys):
    outcome = again(trained(*SHOWCASE), "eval.episodes=4", "env.pay=2")
    # Returns 0, 2, 4, 6: mean 3, variance (9 + 1 + 1 + 9) / 3, standard error 1.2910; t with 3 degrees is 3.1824.
    assert outcome["eval"]["return"] == 3
    assert outcome["eval"]["ci95"]["return"] == pytest.approx([3 - 4.1085, 3 + 4.1085], abs=1e-3)
    assert "3.0 ±4.1" in capsys.readouterr().out
    # The baseline met the same seeds in the same order, so nothing is left of their spread.
    assert outcome["baselines"]["random"]["policy_gap"] == {"metric": "return", "mean": 0, "ci95": [0, 0]}


def test_the_runs_own_command_repeats_its_final_evaluation(trained):
    run = trained(*POLES)
    summary = json.loads((run / "summary.json").read_text())
    outcome = again(run, "experiment=debug", "algo=ppo", *POLES)
    assert (outcome["eval"], outcome["baselines"]) == (summary["eval"], summary["baselines"])
    # Each seed played alone, through the public interface. For two episodes, Student's t is 12.706.
    policy = convoy.load(run)
    first, second = (play(policy, policy.make_env(), seed).total() for seed in summary["eval"]["seeds"])
    mean, radius = (first + second) / 2, 12.706 * abs(first - second) / 2
    assert radius > 0
    assert summary["eval"]["ci95"]["return"] == pytest.approx([mean - radius, mean + radius], rel=1e-3)


def test_overrides_change_the_environment_and_leave_the_run_alone(trained):
    run = trained(*SHOWCASE)
    before = [(run / name).read_bytes() for name in ("summary.json", "config.yaml")]
    again(run, "env.pay=10", "eval.episodes=4")
    written = json.loads((run / "eval/summary.json").read_text())
    assert written["eval"]["return"] == 15  # (0 + 10 + 20 + 30) / 4
    assert "env.pay=10" in written["overrides"]
    assert [(run / name).read_bytes() for name in ("summary.json", "config.yaml")] == before


def test_any_checkpoint_can_be_chosen(trained):
    run = trained(
        *POLES,
        "eval.every_env_steps=64",
        "checkpoint.goal=min",
        "eval.selection_episodes=2",
    )
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    lowest = min(rows, key=lambda row: (row["selection/return"], -row["iteration"]))["iteration"]  # the later of equals
    assert lowest != 3
    outcomes = {
        choice: again(run, f"eval.checkpoint='{choice}'") for choice in ("best", "latest", "2", "checkpoints/00000001")
    }
    assert [int(outcome["checkpoint"]) for outcome in outcomes.values()] == [lowest, 3, 2, 1]
    assert outcomes["best"]["eval"]["return"] != outcomes["latest"]["eval"]["return"]
    assert evaluate([f"eval.checkpoint='{run}/checkpoints/00000002'"]) == outcomes["2"]  # which tells the run


def test_sampled_actions_differ_from_greedy_ones_and_repeat(trained):
    run = trained(*POLES)
    greedy, sampled, repeated = (again(run, f"eval.greedy={flag}")["eval"]["returns"] for flag in (True, False, False))
    assert greedy != sampled == repeated


def test_a_run_from_a_gpu_cluster_with_an_older_config_opens(trained):
    run = trained(*SHOWCASE)
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["cluster"] |= {"learners": 64, "gpus_per_learner": 1}
    config["eval"]["episodes"] = 0
    del config["eval"]["video"], config["report"]
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    assert again(run)["eval"]["episodes"] == 32


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env.n_agents=2", r"trained for 4 agents \(pole_0, .*now there are 2"),
        ("env.hide_velocity=true", r"(?s)pole_0 was trained to observe .*\(4,\).*now observes .*\(2,\)"),
        ("env=two_step", "does not fit"),
        ("algo=qmix", "already trained"),
        ("model.memory=8", "already trained"),
        ("env.n_agnets=2", "Did you mean 'env.n_agents'"),
        ("eval.checkpoint=9", "has kept: 1, 2, 3"),
        ("eval.episodes=0", "nothing to do"),
        ("seed=1,2", "several values"),
        ("run_dir=null", "Add run_dir=DIR"),
    ],
)
def test_refusals(trained, override, message):
    with pytest.raises(convoy.Refusal, match=message):
        again(trained(*POLES), override)


def test_a_failed_evaluation_leaves_the_previous_one(trained):
    run = trained(*SHOWCASE)
    files, summary = sorted(run.iterdir()), (run / "eval/summary.json").read_bytes()
    with pytest.raises(RuntimeError, match="crashed"):
        again(run, "env.fails=true")
    assert (sorted(run.iterdir()), (run / "eval/summary.json").read_bytes()) == (files, summary)


def test_a_window_opens_for_the_policys_final_episodes_alone(trained, tmp_path):
    log = tmp_path / "windows"
    run = trained(*SHOWCASE, "+env.gui=true", f"+env.log='{log}'", "eval.every_env_steps=128", "eval.video=true")
    seeds = json.loads((run / "summary.json").read_text())["eval"]["seeds"]
    assert list(map(int, log.read_text().split())) == seeds
    assert (run / "eval/policy.gif").is_file()
    again(run)
    convoy.load(run).make_env().reset()
    again(run, "env.gui=true")
    assert list(map(int, log.read_text().split())) == seeds * 2


@pytest.mark.parametrize(("most", "steps"), [(400, range(10)), (4, [0, 4, 8])])
def test_a_gif_spans_the_episode(trained, most, steps):
    again(run := trained(*SHOWCASE), "eval.video=true", f"eval.video_frames={most}", "eval.video_fps=10")
    with Image.open(run / "eval/policy.gif") as gif:
        assert (gif.size, gif.info["duration"]) == ((21, 15), 100)
        assert [frame.convert("L").getpixel((0, 0)) for frame in ImageSequence.Iterator(gif)] == [10 * s for s in steps]


def test_an_mp4_shows_the_episode(trained):
    again(run := trained(*SHOWCASE), "eval.video=true", "eval.video_format=mp4")
    _, *frames = imageio_ffmpeg.read_frames(str(run / "eval/policy.mp4"))
    assert [np.frombuffer(frame, np.uint8).mean() for frame in frames] == pytest.approx(range(0, 100, 10), abs=4)


def test_a_video_that_cannot_be_made_is_refused_before_training(tmp_path):
    keys = "env=custom", "env.factory=toy_envs.interfaces.Tuples", "experiment=debug", "eval.video=true"
    with pytest.raises(convoy.Refusal, match=r"does not render.*eval\.video=false"):
        convoy.train(convoy.compose(*keys, f"run_dir='{tmp_path}'"))
    assert not (tmp_path / "metrics.jsonl").exists()


def test_a_wide_table_fits_a_narrow_terminal(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TERM", "xterm")
    metrics = {f"long_metric_{index}": 1234.5 for index in range(10)}
    result = {**metrics, "episodes": 3, "ci95": dict.fromkeys(metrics, (1222.0, 1247.0))}
    console.show_results(dict.fromkeys(["policy", "[bold]max_pressure_queues"], result), "return")
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("[bold]max_pressure_queues")]
    assert max(map(len, rows)) <= 80
    assert "".join(rows).count("1,234 ±12") == 10
