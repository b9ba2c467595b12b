"""`mode=report`, on run folders that are written out by hand."""

import csv
import json
import os
import re
import shutil

import numpy as np
import pytest
import yaml
from playwright.sync_api import sync_playwright

import convoy
from convoy.config.schema import ReportConfig
from convoy.launch import modes
from convoy.reports import statistics, tables
from convoy.reports.caveats import left_out, warnings_about
from convoy.reports.comparison import Contest, Entrant, environments, pool
from convoy.reports.figures import GroupColours, draw_curves, draw_efficiency
from convoy.reports.labels import label
from convoy.reports.marl_eval import as_marl_eval
from convoy.reports.records import Record, find_runs
from convoy.reports.text import for_latex, for_spreadsheet

USUAL = ReportConfig(metric=None, goal=None)
HOSTILE = "<img src=x onerror=\"document.title='run'\">$\\frac{a$ & 100%"


def arrays(*strata):
    return [np.array(scores, float) for scores in strata]


def record(score=1.0, summary=(), **keys):
    """Two underscores in a key stand for a dot."""
    config = {"env.name": "cartpole", "algo.name": "ppo", "seed": 0} | {
        k.replace("__", "."): v for k, v in keys.items()
    }
    return Record("run", None, config, {"status": "finished", "eval": {"return": score}, **dict(summary)})


def write_run(folder, env, algo, seed, score, baseline, metric="return", goal="max", config=(), **summary):
    folder.mkdir(parents=True)
    config = {
        "env": {"name": env},
        "algo": {"name": algo},
        "seed": seed,
        "checkpoint": {"metric": metric, "goal": goal},
        **dict(config),
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    results = {"eval": {metric: score}, "baselines": {"=fixed": {metric: baseline}}}
    (folder / "summary.json").write_text(json.dumps({"format": 1, "status": "finished", **results, **summary}))
    rows = [{"env_steps": 10 * step, "seconds": step, f"train/{metric}": score * step / 4 or None} for step in range(5)]
    for step in (2, 4):
        rows[step][f"selection/{metric}"] = (score * step + baseline * (4 - step)) / 4
    (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows) + '{"env_ste')


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Normalised, a return is (x - 0) / 10 and a delay is (60 - x) / 40.

    ppo:     returns 2 4 6 10 -> .2 .4 .6 1    delays 20 24 28 40 -> 1 .9 .8 .5
    HOSTILE: returns 1 2 3 8  -> .1 .2 .3 .8   delays 28 44 48 52 -> .8 .4 .3 .2
    """
    root = tmp_path_factory.mktemp("sweep")
    scores = {"ppo": ([2, 4, 6, 10], [20, 24, 28, 40]), HOSTILE: ([1, 2, 3, 8], [28, 44, 48, 52])}
    for algo, (returns, delays) in scores.items():
        for seed in range(4):
            write_run(root / f"a/{algo}{seed}", "arena", algo, seed, returns[seed], 0)
            write_run(root / f"b/{algo}{seed}", "@town", algo, seed, delays[seed], 60, "delay", "min")
    for seed, status in enumerate(["refused", "failed", "interrupted", "running"], start=4):
        write_run(root / status, "arena", "ppo", seed, 1000, 0, status=status, error=HOSTILE)
    write_run(root / "torn", "arena", "ppo", 9, 1000, 0)
    (root / "torn/summary.json").write_text("{")
    modes.report([f"runs='{root}'", "report.labels.arena=game"])
    return root


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert statistics.iqm(np.array([100, 1, 2, 3, 5, 10, -50, 0])) == (1 + 2 + 3 + 5) / 4
    assert statistics.iqm(np.array([1, 2, 9])) == 4  # three have no whole quarter


def test_the_bootstrap_draws_within_each_environment():
    # Every draw is 0, 0, 10, 10. Drawn from the pool, one in sixteen would be all 0.
    assert statistics.pooled_iqm(arrays([0, 0], [10, 10])) == (5, 5, 5)
    # Of three draws from 0, 0, 9, none is 9 in 8 of 27 and all are in 1 of 27, which is over 2.5%.
    assert statistics.pooled_iqm(arrays([0, 0, 9])) == (3, 0, 9)
    # Of four draws from 0, 0, 0, 8, three or more are 8 in 13 of 256, for a middle of 8, 8.
    assert statistics.pooled_iqm(arrays([0, 0, 0, 8])) == (0, 0, 8)
    # From 0, 0, 0, 0, 9: four or more of five are 9 in 0.7%, and three or more in 5.8%, for a middle of 0, 9, 9.
    assert statistics.pooled_iqm(arrays([0, 0, 0, 0, 9])) == (0, 0, 6)
    assert statistics.pooled_iqm(arrays([7])) == (7, None, None)
    assert statistics.pooled_iqm(arrays([9], [0, 3])) == (4, 3, 5)  # a lone seed is in every draw, once


def test_the_probability_of_improvement_counts_ties_as_half_and_environments_alike():
    # 1, 3 against 1, 2: a tie, a loss and two wins, 2.5 of 4. Then 5 against 6, 7, 8: none. Ours are redrawn as
    # 3, 3 one time in four, which wins all; and as 1, 1 against 2, 2 one time in sixteen, which loses all.
    odds = statistics.probability_of_improvement(arrays([1, 3], [5]), arrays([1, 2], [6, 7, 8]))
    assert odds == pytest.approx((0.625 / 2, 0, 0.5))


def test_a_band_follows_each_point():
    middle, low, high = statistics.band(np.array([[0.0, 2.0], [5.0, 5.0]]))
    assert (middle.tolist(), low.tolist(), high.tolist()) == ([1, 5], [0, 5], [2, 5])


def test_a_profile_counts_each_environment_alike():
    # Above 0.5 are one of two and four of four; above 2.5, none and one of four.
    share, low, high = statistics.performance_profile(arrays([0, 1], [1, 2, 2, 3]), np.array([0.5, 2.5, 3]))
    assert share.tolist() == [0.75, 0.125, 0]
    assert (low[0], high[0], high[2]) == (0.5, 1, 0)


def test_the_efficiency_curve_pools_the_normalised_evaluations(sweep):
    runs = [run for run in find_runs(sweep) if run.config]
    envs = environments(runs, label(runs, None), USUAL)
    figure = draw_efficiency(pool([env.contest for env in envs]), envs, GroupColours(list(envs[0].groups)))
    steps, scores = figure.axes[0].lines[0].get_data()
    # ppo ends at an IQM of 0.7, and each run was halfway there from the baseline's 0 at half of its steps.
    assert [steps[0], steps[-1], scores[0], scores[-1]] == pytest.approx([20, 40, 0.35, 0.7])


def test_marl_evals_file_has_each_runs_evaluations_and_final_score(tmp_path):
    for seed, score in enumerate([8, 4]):
        write_run(tmp_path / str(seed), "Game", "ppo", seed, score, 0)
    found = find_runs(tmp_path)
    runs = as_marl_eval(environments(found, label(found, None).renamed({"ppo": "IPPO"}), USUAL))["convoy"]["game"][
        "IPPO"
    ]
    assert list(runs) == ["run_1", "run_2"]
    assert runs["run_2"] == {
        "step_1": {"step_count": 20, "return": [2]},
        "step_2": {"step_count": 40, "return": [4]},
        "absolute_metrics": {"return": [4]},
    }


def test_a_diverged_seed_counts_as_the_worst_and_a_delay_reaches_marl_eval_negated(tmp_path):
    for algo, delays in {"steady": [30, 30, 30], "risky": [20, 20, 20]}.items():
        for seed, delay in enumerate(delays):
            status = "diverged" if (algo, seed) == ("risky", 2) else "finished"
            write_run(tmp_path / f"{algo}{seed}", "town", algo, seed, delay, 80, "delay", "min", status=status)
    log = tmp_path / "risky2/metrics.jsonl"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:3]))  # it got as far as 20 of 40 steps

    runs = find_runs(tmp_path)
    (env,) = environments(runs, label(runs, None), USUAL)
    table = csv.DictReader(tables.as_csv([env.contest]).splitlines())
    figures = [(row["group"], row["runs"], float(row["iqm"]), row["diverged"]) for row in table]
    tasks = as_marl_eval([env])["convoy"]
    assert figures[:2] == [("algo=steady", "3", 30, "0"), ("algo=risky", "3", (20 + 20 + 80) / 3, "1")]
    assert r"& 40.00$^\dagger$ & 30.00 & 80.00" in tables.as_latex([env.contest])
    assert tasks["town"]["algo=steady"]["run_1"]["step_2"] == {"step_count": 40, "negative_delay": [-30]}
    assert tasks["town"]["algo=risky"]["run_3"] == {
        "step_1": {"step_count": 20, "negative_delay": [-50]},
        "step_2": {"step_count": 40, "negative_delay": [-80]},
        "absolute_metrics": {"negative_delay": [-80]},
    }
    for of_evaluations in (False, True):
        steady, risky = draw_curves(env, GroupColours(list(env.groups)), ["steps"], of_evaluations).axes[0].lines[:2]
        assert (steady.get_ydata()[-1], risky.get_ydata()[-1]) == pytest.approx((30, 40))


def test_a_score_that_is_no_number_counts_as_the_worst():
    runs = [record(score, seed=seed) for seed, score in enumerate([5.0, 2.0, None])]
    (env,) = environments(runs, label(runs, None), USUAL)
    assert (env.contest.scores(Entrant("algo=ppo")).tolist(), left_out(runs, [env])) == ([5, 2, 2], [])


def test_the_settings_that_differ_stand_beside_the_result(tmp_path):
    tuned = {"algo": {"name": "qmix", "gamma": 0.99, "epsilon": 0.1}, "model": {"name": "auto", "memory": 64}}
    plain = {"algo": {"name": "ppo", "gamma": 0.99, "clip": 0.2}, "model": {"name": "auto", "memory": 0}}
    for name, config, episodes, greedy in [("qmix", tuned, 256, True), ("ppo", plain, 32, False)]:
        config |= {"eval": {"episodes": episodes, "greedy": "auto"}, "run_dir": name}
        write_run(tmp_path / name, "game", name, 0, 1, 0, config=config, eval={"return": 1.0, "greedy": greedy})
    runs = find_runs(tmp_path)
    contests = [env.contest for env in environments(runs, label(runs, None), USUAL)]
    assert {row["group"]: row["settings"] for row in csv.DictReader(tables.as_csv(contests).splitlines())} == {
        "algo=ppo": "algo=ppo, eval.episodes=32, eval.greedy=false, model.memory=0",
        "algo=qmix": "algo=qmix, eval.episodes=256, eval.greedy=true, model.memory=64",
        "'=fixed": "",
    }
    assert "eval.episodes=256" in tables.as_latex(contests)


def test_returns_that_are_different_sums_are_not_compared():
    runs = [record(3.0, shared_reward=False), record(1.0, shared_reward=True, algo__name="qmix")]
    assert [(env.contest.title, env.contest.summed) for env in environments(runs, label(runs, None), USUAL)] == [
        ("cartpole shared_reward=false", "summed over the agents"),
        ("cartpole shared_reward=true", "with a team's shared reward counted once"),
    ]
    together = environments(runs, label(runs, ["algo", "shared_reward"]), USUAL)
    assert any("different sums" in warning for warning in warnings_about(together, None))


def test_zero_sum_runs_are_compared_by_their_return_against_opponents():
    results = {"ppo": -0.5, "qmix": 0.25}
    runs = [record(summary={"eval": {"return": 0.0, "versus/return": it}}, algo__name=k) for k, it in results.items()]
    (env,) = environments(runs, label(runs, None), USUAL)
    assert [(who.name, it.value) for who, it in env.contest.standings.items()] == [
        ("algo=qmix", 0.25),
        ("algo=ppo", -0.5),
    ]


def test_labels_rename_groups_and_environments_but_never_merge_them():
    runs = [record(), record(algo__name="qmix", algo__bins=3), record(algo__name="qmix", algo__bins=5)]
    labels = label(runs, None)
    renamed = labels.renamed({"qmix": "QMIX", "algo.bins=5": "(fine)", "algo=ppo": "Ours", "cartpole": "Poles"})
    assert list(map(renamed.group.get, runs)) == ["Ours", "QMIX algo.bins=3", "QMIX (fine)"]
    assert set(renamed.environment.values()) == {"Poles"}
    with pytest.raises(convoy.Refusal, match="Did you mean 'qmix'"):
        labels.renamed({"qmx": "QMIX"})
    with pytest.raises(convoy.Refusal, match=r"report\.labels"):
        labels.renamed({"3": "some", "5": "some"})


def test_the_table_has_the_scores_worked_out_by_hand(sweep):
    with (sweep / "report.csv").open() as file:
        rows = [(r["environment"], r["group"], int(r["runs"]), float(r["iqm"])) for r in csv.DictReader(file)]
    assert rows == [
        ("All 2 environments", "algo=ppo", 8, pytest.approx((0.5 + 0.6 + 0.8 + 0.9) / 4)),
        ("All 2 environments", f"algo={HOSTILE}", 8, pytest.approx((0.2 + 0.3 + 0.3 + 0.4) / 4)),
        ("All 2 environments", "'=fixed", 8, 0),
        ("'@town", "algo=ppo", 4, 26),
        ("'@town", f"algo={HOSTILE}", 4, 46),
        ("'@town", "'=fixed", 4, 60),
        ("game", "algo=ppo", 4, 5),
        ("game", f"algo={HOSTILE}", 4, 2.5),
        ("game", "'=fixed", 4, 0),
    ]


def test_latex_and_figures_are_written(sweep):
    header, *rows = [
        line.split(" & ")
        for line in (sweep / "report.tex").read_text().splitlines()
        if " & " in line and line[0] != "%"
    ]
    assert header[1].endswith(r"\$\textbackslash{}frac\{a\$ \& 100\%")
    assert header[2:] == ["algo=ppo", r"\textit{=fixed} \\"]
    assert (rows[2][0], rows[2][2], rows[3][2]) == (
        r"@town, delay $\downarrow$",
        "26.00",
        r"{\scriptsize [20.00, 40.00]}",
    )
    assert set(json.loads((sweep / "marl_eval.json").read_text())["convoy"]) == {"game", "@town"}
    figures = sorted((sweep / "report_figures").iterdir())
    pooled, each = ["efficiency", "improvement", "profiles", "scores"], ["curves", "evaluations", "scores"]
    assert [file.stem.rpartition("-")[2] for file in figures] == pooled + 2 * each
    assert all(file.read_bytes().startswith(b"%PDF") for file in figures)


@pytest.mark.parametrize(
    ("goal", "ours", "theirs", "bold"),
    [
        ("max", [7, 8, 9], [4, 5, 6], ["8.000"]),
        ("min", [7, 8, 9], [4, 5, 6], ["5.000"]),
        ("max", [7, 8, 9], [4, 5, 7.5], []),
        ("max", [9], [4], []),
    ],
)
def test_the_best_is_bold_only_if_the_intervals_say_so(goal, ours, theirs, bold):
    contest = Contest("task", "score", goal, {Entrant("ours"): arrays(ours), Entrant("theirs"): arrays(theirs)})
    assert re.findall(r"\\textbf\{(.*?)\}", tables.as_latex([contest])) == bold


def test_figures_have_the_width_and_panels_that_are_asked_for(tmp_path):
    write_run(tmp_path / "run", "arena", "ppo", 0, 8, 0)
    modes.report([f"runs='{tmp_path}'", "report.width=one_column", "report.panels=steps"])
    for file in (tmp_path / "report_figures").iterdir():
        assert re.search(rb"/MediaBox \[ 0 0 (\S+)", file.read_bytes())[1] == b"234"  # 3.25 inches
    runs = find_runs(tmp_path)
    (env,) = environments(runs, label(runs, None), USUAL)
    figure = draw_curves(env, GroupColours(["algo=ppo"]), ["seconds"])
    assert (figure.get_suptitle(), [axes.get_xlabel() for axes in figure.axes]) == ("arena", ["seconds of training"])
    assert figure.axes[0].lines[0].get_xdata()[0] == 0


def test_an_evaluation_curve_starts_from_the_untrained_policy_and_one_point_is_no_figure(trained):
    once = trained("env=cartpole", "eval.every_env_steps=1000", "env.baselines=[]")
    modes.report([f"runs='{once}'"])
    assert {file.stem.rpartition("-")[2] for file in (once / "report_figures").iterdir()} <= {"curves"}
    shutil.rmtree(once)
    (run,) = find_runs(
        trained(
            "env=two_step",
            "eval.every_env_steps=64",
            "eval.greedy=true",
            "algo.lr=0",
            "model.normalise_observations=false",
        )
    )
    steps, _, returns = run.from_the_start("return", of_evaluations=True).T
    assert (steps.tolist(), len(set(returns))) == ([0, 64, 128, 192], 1)


def test_text_stays_text():
    assert for_latex("[a_b]--~\n") == r"{[}a\_b{]}{-}{-}\textasciitilde{}\textbackslash{}n"
    assert [for_spreadsheet(text) for text in ("+1", " -x", "\t=1", "a=1")] == ["'+1", "' -x", "\\t=1", "a=1"]


def test_the_page_in_a_browser(sweep, tmp_path):
    browser_file = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser_file and os.environ.get("CI") != "true":
        pytest.skip("needs chromium on PATH")
    assert browser_file, "CI must install chromium"
    alone = shutil.copyfile(sweep / "report.html", tmp_path / "alone.html")
    with sync_playwright() as playwright:
        # No name resolves, so the browser's own services reach nobody.
        browser = playwright.chromium.launch(
            executable_path=browser_file, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page, asked, complaints = browser.new_page(offline=True, viewport={"width": 400, "height": 800}), [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(alone.as_uri())

        assert ([url for url in asked if not url.startswith("data:")], complaints) == ([alone.as_uri()], [])
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 10
        assert page.evaluate("document.documentElement.scrollWidth") == 400
        # In the game, 2 4 6 10 beat 1 2 3 8 in 1.5 + 3 + 3 + 4 of 16 pairs; in the town in 4 + 4 + 3.5 + 3.
        assert page.locator("#section-1 .odds tbody tr").first.locator("td").nth(1).inner_text().startswith("0.81")
        assert page.inner_text("#section-3 .measure").startswith(
            "The return of each run's best checkpoint, on new episodes, summed over the agents;"
        )
        assert page.locator("#section-3 .settings tbody tr").all_inner_texts() == [f"algo\tppo\t{HOSTILE}"]
        assert "too few seeds" in page.inner_text("#warnings")
        left = [row.split("\t") for row in page.locator("#left-out tbody tr").all_inner_texts()]
        assert [row[1] for row in left] == ["failed", "unfinished", "refused", "unfinished", "unreadable"]
        assert left[0][2] == HOSTILE
        run_name = page.get_by_text(f"a/{HOSTILE}0")
        assert not run_name.is_visible()
        page.click("#section-3 summary")
        assert run_name.is_visible()


def groups_of(runs, group_by=None):
    return list(map(label(runs, group_by).group.get, runs))


def test_settings_that_come_with_a_choice_or_an_environment_do_not_split_a_group():
    runs = [
        record(algo__lr=0.1, seed=0),
        record(algo__lr=0.1, seed=1, cluster__runners=8, stop__env_steps=5),
        record(algo__lr=0.2, env__name="drone"),
        record(algo__lr=0.3, algo__name="qmix", algo__bins=3),
        record(algo__lr=0.3, algo__name="qmix", algo__bins=5),
    ]
    assert groups_of(runs) == [*["algo=ppo"] * 3, "algo=qmix algo.bins=3", "algo=qmix algo.bins=5"]
    assert groups_of(runs, ["algo"]) == [*["algo=ppo"] * 3, *["algo=qmix"] * 2]
    with pytest.raises(convoy.Refusal, match=r"Did you mean 'algo\.bins'"):
        groups_of(runs, ["algo.bin"])


def test_a_sweep_over_the_machine_makes_groups():
    runs = [record(cluster__runners=runners, seed=seed) for runners in (1, 2) for seed in (0, 1)]
    assert groups_of(runs) == [f"algo=ppo cluster.runners={runners}" for runners in (1, 1, 2, 2)]


def test_a_key_of_the_environment_makes_environments_unless_it_is_grouped_by():
    runs = [record(env__name="gymnasium", env__id="Ant-v5", env__n_agents=count) for count in (1, 2)]
    assert list(label(runs, None).environment.values()) == [f"gymnasium env.id=Ant-v5 env.n_agents={n}" for n in (1, 2)]
    assert set(label(runs, ["env.n_agents"]).environment.values()) == {"gymnasium env.id=Ant-v5"}


def test_a_sumo_run_is_named_by_its_network_and_its_teleports_are_told(tmp_path):
    env = {"name": "sumo", "_target_": "convoy_envs.sumo.SumoEnv", "map": "4x4", "sumocfg": "town.sumocfg"}
    write_run(tmp_path / "run", "sumo", "ppo", 0, 1, 0, config={"env": env}, baselines={"fixed": {"teleports": 0.5}})
    runs = find_runs(tmp_path)
    warnings = warnings_about(environments(runs, label(runs, None), USUAL), None)
    assert any(it.startswith("sumo env.sumocfg=town.sumocfg: vehicles teleported under fixed") for it in warnings)


@pytest.mark.parametrize(
    ("odd_one", "warning"),
    [
        (record(seed=4), None),
        (record(seed=4, summary={"status": "running"}), "too few seeds (algo=ppo has 4)"),
        (record(seed=4, summary={"status": "diverged", "env_steps": 10}), "runs diverged (1 of algo=ppo)"),
        (record(seed=3), "a seed counts more than once"),
        (record(seed=4, stop__seconds=60), "the budgets differ"),
        (record(seed=4, summary={"env_steps": 200}), "from 100 to 200"),
        (record(seed=4, summary={"git_commit": "abc"}), "The commits differ: abc; none."),
        (record(seed=4, summary={"git_dirty": True}), "1 of the 5 runs were made with changes"),
    ],
)
def test_warnings(odd_one, warning):
    runs = [*(record(seed=seed, summary={"env_steps": 100}) for seed in range(4)), odd_one]
    found = warnings_about(environments(runs, label(runs, None), USUAL), None)
    assert [warning in text for text in found] == [True] * bool(warning)


def test_a_group_that_misses_an_environment_is_not_pooled():
    unscored = record(summary={"eval": None}, algo__name="iql")
    runs = [record(1.0), record(2.0, env__name="drone"), record(9.0, algo__name="qmix"), unscored]
    envs = environments(runs, label(runs, None), USUAL)
    pooled = pool([env.contest for env in envs])
    assert list(pooled.strata) == [Entrant("algo=ppo")]
    assert "Not pooled, for want of a score in every environment: algo=qmix." in warnings_about(envs, pooled)
    assert [row.status for row in left_out(runs, envs)] == ["no score"]


def test_a_real_run_is_read(trained):
    run = trained("env=two_step")
    (found,) = find_runs(run.parent)
    last = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
    assert found.curve("return")[-1].tolist() == [192, last["seconds"], last["train/return"]]
    assert (
        found.score("return", "random")
        == json.loads((run / "summary.json").read_text())["baselines"]["random"]["return"]
    )
    with pytest.raises(convoy.Refusal, match="Did you mean 'length'"):
        environments([found], label([found], None), ReportConfig(metric="lenght", goal="max"))
    with pytest.raises(convoy.Refusal, match=r"report\.goal=max"):
        environments([found], label([found], None), ReportConfig(metric="length", goal=None))


def test_a_folder_without_runs_is_refused(tmp_path):
    with pytest.raises(convoy.Refusal, match="no run under"):
        modes.report([f"runs='{tmp_path}'"])
