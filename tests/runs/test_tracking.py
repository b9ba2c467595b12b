"""W&B, as its own tool reads the offline run back."""

import json
import os
import pty
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import convoy
from convoy.config.schema import validate
from convoy.launch.modes import evaluate
from convoy.runs.tracking import Tracker


@pytest.fixture(autouse=True)
def _logged_out(tmp_path, monkeypatch):
    for name in ("WANDB_API_KEY", "WANDB_MODE", "WANDB_IDENTITY_TOKEN_FILE", "NETRC"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_X_DISABLE_STATS", "true")


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Stands where W&B's would, and turns every key down. Yields the paths that it was asked for."""
    asked = []

    class Unauthorised(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(self.path)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_error(401)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Unauthorised) as http:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{http.server_port}")
        threading.Thread(target=http.serve_forever, args=(0.05,), daemon=True).start()
        yield asked
        http.shutdown()


def read_back(run_dir):
    """For each offline run, oldest first: its folder, its settings and its history."""
    runs = []
    for file in sorted(run_dir.glob("wandb/offline-run-*/*.wandb"), key=lambda file: file.stat().st_mtime_ns):
        command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", file]
        records = list(map(json.loads, subprocess.run(command, capture_output=True, check=True).stdout.splitlines()))
        settings = next(record["run"] for record in records if record["type"] == "run")
        runs.append((file.parent, settings, [r["history"]["item"] for r in records if r["type"] == "history"]))
        assert {"glob_name": "*", "step_metric": "env_steps"}.items() <= next(
            record["metric"] for record in records if record["type"] == "metric"
        ).items()
    return runs


@pytest.mark.slow
def test_a_resumed_run_has_its_config_metrics_table_and_video_under_one_id(tmp_path, capsys, server):
    run_dir = tmp_path / "run"
    keys = "env=two_step", "experiment=debug", f"run_dir='{run_dir}'", "wandb.mode=auto", "wandb.project=roads"
    keys += "wandb.entity=lab", "wandb.group=first", "wandb.tags=[a,b]", "algo.clip=0.125"
    convoy.train(convoy.compose(*keys, "stop.iterations=2", "eval.episodes=0"))
    summary = convoy.train(convoy.compose(*keys, "eval.video=true"))
    (folder, first, history), (resumed_folder, resumed, later) = read_back(run_dir)

    assert f"wandb sync {folder}" in capsys.readouterr().out
    assert [first[key] for key in ("project", "entity", "run_group", "tags")] == ["roads", "lab", "first", ["a", "b"]]
    assert first["config"]["update"]["algo"]["clip"] == 0.125
    assert first["run_id"] == resumed["run_id"] == summary["id"]
    logged = [(row["env_steps"], row["train/return"]) for row in history + later if "train/return" in row]
    lines = map(json.loads, (run_dir / "metrics.jsonl").read_text().splitlines())
    assert logged == [(64 * line["iteration"], line["train/return"]) for line in lines]
    assert len(logged) == 3

    table = json.loads((resumed_folder / "files" / later[-2]["results.path"]).read_text())
    assert table["columns"][:2] == ["controller", "return"]
    expected = [["policy", summary["eval"]["return"]], ["random", summary["baselines"]["random"]["return"]]]
    assert [row[:2] for row in table["data"]] == expected
    video = resumed_folder / "files" / later[-1]["video.path"]
    assert video.read_bytes() == (run_dir / "eval/policy.gif").read_bytes()

    evaluate([f"run_dir='{run_dir}'"])
    assert len({file.stem for file in run_dir.glob("wandb/offline-run-*/*.wandb")}) == 2  # under an id of its own
    assert server == []


def test_a_failure_does_not_end_training(tmp_path, capsys):
    keys = "env=two_step", "experiment=debug", "wandb.mode=offline", "wandb.project=no/slashes"
    assert convoy.train(convoy.compose(*keys, f"run_dir='{tmp_path}/run'"))["status"] == "finished"
    assert capsys.readouterr().out.count("W&B failed, and the run goes on") == 1


def test_a_logged_in_user_goes_online_and_falls_back_to_offline(tmp_path, monkeypatch, server):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    said = []
    Tracker(validate(convoy.compose()), tmp_path, "id", said.append).close(failed=False)
    assert "/graphql" in server
    assert [line[:15] for line in said] == ["W&B cannot go o", "W&B is offline."]


@pytest.mark.parametrize(("told", "segments"), [("disabled", 0), ("offline", 1)])
def test_a_logged_in_user_gets_the_mode_that_wandbs_own_command_has_set(tmp_path, monkeypatch, server, told, segments):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    subprocess.run([sys.executable, "-m", "wandb", told], check=True)
    (run_dir := tmp_path / "run").mkdir()
    said = []
    tracker = Tracker(validate(convoy.compose()), run_dir, "id", said.append)
    tracker.log({"env_steps": 1})
    tracker.close(failed=False)
    assert len(list(run_dir.iterdir())) == len(list(run_dir.glob("wandb/offline-*"))) == len(said) == segments
    assert server == []


@pytest.mark.slow
def test_it_asks_for_no_key_even_on_a_terminal(tmp_path):
    script = (
        "import convoy, pathlib; from convoy.config.schema import validate; from convoy.runs.tracking import Tracker;"
        "said = []; config = validate(convoy.compose('wandb.mode=online'));"
        "Tracker(config, pathlib.Path.cwd(), 'id', said.append).close(False); print(len(said), said[0][:15])"
    )
    ours, theirs = pty.openpty()
    try:
        os.write(ours, b"\x04")  # the end of input, for a prompt that would otherwise wait for ever
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, stdin=theirs, stdout=theirs, stderr=theirs)
        assert os.read(ours, 4096) == b"1 W&B is offline.\r\n"
    finally:
        os.close(ours)
        os.close(theirs)
