"""Compiled code is one graph for each function, is compiled once, and computes what eager code does."""

import pytest
import torch

import convoy
from convoy.algorithms.compiling import Compiler
from convoy.models.off_policy_heads import SquashedHead
from convoy.planning.planner import make_plan
from convoy.sampling.sampler import Sampler
from convoy_envs.trees import leaves
from harness import Lab, config_of, steady_noise
from runs.tools import about, train, untimed

DRONES = "env=drone env.backend=torch env.area_size=100 env.time_factor=5 env.max_cycles=7"  # deaths and truncations
SCHEDULES = {"ppo": "algo.entropy=[[0,0.1],[200,0]] algo.epochs=1", "qmix": "algo.epsilon=[[0,1],[200,0.1]]"}
SCHEDULES |= {"cc_ppo": SCHEDULES["ppo"], "mat": SCHEDULES["ppo"], "hasac": "algo.temperature=[[0,1],[200,0]]"}


def three_iterations(plan, compiled):
    trainer = plan.trainer().start()
    trainer.compiled, metrics = compiled, []
    sampler = Sampler(plan.env_factory.for_training(4, plan.spec), trainer.actors, range(4), compiled=compiled)
    for iteration in range(3):
        torch.manual_seed(iteration)
        with torch.compiler.set_stance("fail_on_recompile" if iteration else "default"):
            rollout, _ = sampler.sample(16, trainer.exploration(plan.config.algo, 64 * iteration))
            metrics.append(trainer.update(rollout, 64 * iteration))
    return metrics, trainer.snapshot()


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        "algo=ppo env=cartpole env.backend=torch grouping=independent algo.lag=1",
        "algo=ppo model=gru env=custom env.factory=toy_envs.tensors.Motley",
        "algo=cc_ppo env=spread env.backend=torch +env.kwargs.max_cycles=7",
        f"algo=cc_ppo model=gru {DRONES}",
        f"algo=qmix {DRONES} grouping=by_type",
        "algo=qmix model=gru env=cartpole env.backend=torch",
        "algo=mat env=cartpole env.backend=torch env.n_agents=2",
        "algo=pqn model=gnn env=cartpole env.backend=torch",
        f"algo=hasac {DRONES}",
        f"algo=facmac {DRONES}",
    ],
)
def test_whole_graphs_agree_with_eager_code(overrides, monkeypatch):
    # Half of the cases always skip the absent agents, and the others never do.
    monkeypatch.setattr("convoy.models.rows.WORTH_SKIPPING_COMPILED", -1 if "gru" in overrides else 1)
    # Compiled code values the last frames in a pass of their own, so SAC would draw its noise in another order.
    monkeypatch.setattr(SquashedHead, "uniform_noise", steady_noise)
    schedule = SCHEDULES.get(overrides.split()[0].removeprefix("algo="), "")
    plan = make_plan(config_of("experiment=debug", "algo.sequence_length=2", *overrides.split(), *schedule.split()))
    torch.compiler.reset()
    # This backend traces the forward and the backward pass, and then spares us the C++ compiler.
    metrics, state = three_iterations(plan, Compiler(True, fullgraph=True, backend="aot_eager"))
    eager_figures, eager_state = three_iterations(plan, Compiler())
    assert metrics[-1]["grad_norm"] > 0
    assert metrics == [pytest.approx(each, rel=1e-3, abs=1e-4) for each in eager_figures]
    torch.testing.assert_close(state, eager_state, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("worth_skipping", [-1, 1])
def test_one_compiled_variant_serves_whole_episodes_of_any_length(worth_skipping, monkeypatch):
    monkeypatch.setattr("convoy.models.rows.WORTH_SKIPPING_COMPILED", worth_skipping)
    lab = Lab("experiment=epymarl", "env.id=Foraging-5x5-2p-1f-v3")
    trainer, widths = lab.plan.trainer().start(), set()
    trainer.compiled = Compiler(True, fullgraph=True, backend="aot_eager")
    learn = trainer.loss_terms
    trainer.loss_terms = lambda batch, steps: widths.add(batch.valued.shape[1]) or learn(batch, steps)
    torch.compiler.reset()
    for iteration in range(6):
        rollout, _ = lab.worker.sample(lab.trainer.actors.state_dict(), 500 * iteration)
        with torch.compiler.set_stance("fail_on_recompile" if iteration else "default"):
            metrics = trainer.update(rollout, 0)
        assert metrics == pytest.approx(lab.trainer.update(rollout, 0), rel=1e-3, abs=1e-4)
    assert len(widths) > 1
    assert max(widths) < 500


def test_the_compiled_acting_step_of_an_array_env_gives_the_eager_rollout():
    plan, rollouts = make_plan(config_of("experiment=debug", "env=cartpole", "algo=qmix", "model=gru")), []
    torch.compiler.reset()
    for compiled in (Compiler(True, fullgraph=True, backend="eager"), Compiler()):
        sampler = Sampler(plan.env_factory.batch(2), plan.trainer().actors, range(2), compiled=compiled)
        sampler.sample(4, 1.0, keys=torch.arange(2))
        with torch.compiler.set_stance("fail_on_recompile"):
            rollouts.append(sampler.sample(30, 0.3, keys=torch.arange(2))[0])
    torch.testing.assert_close(*map(leaves, rollouts))


@pytest.mark.slow
def test_a_compiled_run_gives_the_eager_runs_metrics_and_keeps_its_cache(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for compiles in ("true", "false"):
        train(tmp_path / compiles, "env=cartpole", "env.backend=torch", f"cluster.compile={compiles}")
    assert capsys.readouterr().out.count("The networks are compiled") == 1
    assert untimed(tmp_path / "true") == [about(row) for row in untimed(tmp_path / "false")]
    assert list(tmp_path.glob("convoy/compiled/*/*.so"))


@pytest.mark.slow
def test_auto_times_both_once_and_follows_the_verdict(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("convoy.planning.speed.COMPILE_SECONDS", 0)
    monkeypatch.setattr("convoy.training.compile_trial.SECONDS", 0)
    calls, compile_ = [], torch.compile
    monkeypatch.setattr(torch, "compile", lambda it, **_: calls.append(it) or compile_(it, backend="eager"))

    def run(name, choice="auto"):
        calls.clear()
        train(tmp_path / name, "env=two_step", f"cluster.compile={choice}")
        return "Timing compiled code" in capsys.readouterr().out, bool(calls)

    assert run("timed") == (True, True)
    (verdict,) = tmp_path.glob("cache/gain-*.json")
    for gain, compiles in ((0.9, False), (1.2, True)):
        verdict.write_text(str(gain))
        assert run(str(gain)) == (False, compiles)
    run("eager", "false")
    assert untimed(tmp_path / "timed") == [about(row) for row in untimed(tmp_path / "eager")], "the trial left a trace"


@pytest.mark.parametrize(
    ("overrides", "compiles"),
    [
        ("stop.env_steps=100_000", False),
        ("stop.env_steps=50_000_000", True),
        ("stop.env_steps=null", True),
        ("stop.env_steps=null stop.seconds=30", False),
        ("stop.env_steps=null cluster.compile=false", False),
        ("stop.env_steps=null algo.whole_episodes=true", True),
        ("stop.env_steps=null algo.whole_episodes=true model=gru", False),
        ("env=foraging algo=mappo stop.env_steps=10_000_000 model.hidden=[64,64]", False),
        ("env=foraging algo=mappo stop.env_steps=10_000_000 model.hidden=[128,128]", True),
        ("stop.env_steps=null algo.loss._target_=runs.unruly.Exploding", False),
        ("stop.iterations=1 cluster.compile=true", True),
    ],
)
def test_auto_compiles_long_runs_of_built_in_parts_and_says_so(overrides, compiles):
    plan = make_plan(config_of(*overrides.split()))
    assert plan.compiles == compiles == any("compil" in note for note in plan.notes)


def test_without_a_compiler_auto_goes_on_and_true_is_refused(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    plan = make_plan(config_of("stop.env_steps=null"))
    assert not plan.compiles
    assert "needs a C++ compiler (no-such-compiler" in plan.notes[-1]
    with pytest.raises(convoy.Refusal, match=r"Install it, or use cluster\.compile=false"):
        make_plan(config_of("cluster.compile=true"))


@pytest.mark.parametrize("overrides", ["algo=cc_ppo algo.epochs=1", "algo=qmix grouping=independent"])
def test_bfloat16_changes_an_update_by_rounding_alone(overrides):
    results = []
    for precision in ("float32", "bfloat16"):
        results.append(Lab("experiment=debug", *overrides.split(), f"cluster.precision={precision}").iterate())
    exact, rounded = results
    assert rounded["grad_norm"] != exact["grad_norm"]
    assert rounded == pytest.approx(exact, rel=0.05, abs=0.01)


def test_the_first_weights_do_not_depend_on_the_thread_count():
    plan, before, weights = make_plan(config_of("model.hidden=[256,256]")), torch.get_num_threads(), []
    for threads in (2, 1):
        torch.set_num_threads(threads)
        weights.append(plan.trainer().state_dict())
        assert torch.get_num_threads() == threads
    torch.set_num_threads(before)
    torch.testing.assert_close(*weights, rtol=0, atol=0)
