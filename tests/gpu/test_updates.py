"""An update on the GPU is the CPU's, and stays within the memory that the check expects."""

import pytest
import torch

from convoy.models.off_policy_heads import SquashedHead
from convoy.planning.planner import make_plan
from convoy.sampling.sampler import Sampler
from gpu.cases import DRONES, IMAGES, OURS, short
from gpu.stand_in import stand_in
from harness import Lab, config_of, steady_noise

FEW_STEPS = {algo: ["algo.epochs=1", "algo.minibatches=2"] for algo in ("ppo", "cc_ppo", "happo", "mat", "pqn")}


def after_an_update(lab, device, rollout):
    trainer = lab.plan.trainer().start(device)
    torch.manual_seed(0)  # minibatches are drawn on the CPU
    metrics = trainer.update(rollout, 0)
    assert {weights.is_cpu for weights in trainer.parameters()} == {device == "cpu"}
    return metrics, trainer.optimiser.gradient.cpu(), trainer.snapshot()


@pytest.mark.slow
@pytest.mark.parametrize("case", OURS, ids=short)
def test_an_update_gives_the_cpus_losses_gradient_and_weights(case, gpu, monkeypatch):
    overrides = case.split()
    lab = Lab("experiment=debug", *overrides, *FEW_STEPS.get(overrides[0].removeprefix("algo="), []))
    rollout = lab.sample()
    # Some updates draw actions, and each device has its own generator.
    monkeypatch.setattr(torch, "rand_like", lambda like: torch.full_like(like, 0.7))
    monkeypatch.setattr(SquashedHead, "uniform_noise", steady_noise)
    (metrics, *state), (cpu_figures, *cpu_state) = (after_an_update(lab, it, rollout) for it in ("cuda", "cpu"))
    assert metrics["grad_norm"] > 0
    assert metrics == pytest.approx(cpu_figures, rel=1e-2, abs=1e-3)
    torch.testing.assert_close(state, cpu_state, rtol=1e-2, atol=5e-4)  # a step of Adam moves a weight by 1e-3


@pytest.mark.parametrize("model", ["mlp", "gru"])
@pytest.mark.parametrize("algo", ["ppo algo.lag=1 algo.epochs=1", "cc_ppo algo.epochs=1", "qmix"])
def test_sampling_and_the_update_each_read_the_device_once(algo, model):
    plan = make_plan(config_of("experiment=debug", "env.backend=torch", *f"algo={algo} model={model} {DRONES}".split()))
    with stand_in() as gpu:
        trainer, env = (
            plan.trainer().start("cuda"),
            plan.env_factory.for_training(4, plan.spec).to(torch.device("cuda")),
        )
        rollout, episodes = Sampler(env, trainer.actors, range(4)).sample(16, 1.0)
        assert (len(gpu.reads), rollout.steps.reward.is_meta) == (1, True)
        assert len(episodes) >= 8
        assert trainer.update(rollout, 0)["grad_norm"] > 0
        assert len(gpu.reads) == 2, gpu.reads


@pytest.mark.parametrize(("limit", "is_on_the_cpu"), [(4, False), (0.05, True)])
def test_the_replay_is_on_the_gpu_if_it_fits(limit, is_on_the_cpu, gpu):
    lab = Lab(
        "experiment=debug", "cluster=gpu", "algo=qmix", "algo.replay_size=200_000", f"limits.gpu_memory_gb={limit}"
    )
    rollout, trainer = lab.sample(), lab.plan.trainer().start("cuda")
    assert trainer.update(rollout, 0)["grad_norm"] > 0
    assert trainer.replay.sample(1).steps.reward.is_cpu == is_on_the_cpu


@pytest.mark.parametrize("algo", ["qmix", "iddpg"])
def test_a_replay_in_main_memory_gives_the_gpu_one_shape_and_the_cpus_update(algo, gpu, monkeypatch):
    keys = f"algo={algo}", "algo.updates=12", "algo.minibatch_size=2", "algo.sequence_length=2"
    lab = Lab("experiment=debug", *keys, *DRONES.split())
    rollout, kind, seen = lab.sample(), type(lab.trainer), []
    loss_terms = kind.loss_terms
    monkeypatch.setattr(kind, "replay_on_device", False)
    monkeypatch.setattr(kind, "loss_terms", lambda *given: seen.append(given[1]) or loss_terms(*given))
    (metrics, *_), (cpu_figures, *_) = (after_an_update(lab, it, rollout) for it in ("cuda", "cpu"))
    rows = [len(sequences.last.alive) for sequences in seen]
    assert {0, 1} <= set(rows[12:])  # on the CPU, only the truncations have one
    assert rows[:12] == [2 * 2] * 12
    assert metrics == pytest.approx(cpu_figures, rel=1e-3, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        "env=cartpole env.n_agents=40 algo=ppo algo.epochs=1",
        f"{IMAGES} algo=cc_ppo algo.epochs=1 algo.batch_size=1024",
        f"{DRONES} algo=qmix model.hidden=[1024,1024] algo.warmup=0 algo.updates=2",
    ],
    ids=short,
)
def test_the_estimate_of_gpu_memory_is_near_the_peak(case, gpu):
    lab = Lab("cluster=gpu", *case.split())
    rollout, trainer = lab.sample(), lab.plan.trainer()
    torch.ones(2, 2, device="cuda").requires_grad_().matmul(torch.ones(2, 2, device="cuda")).sum().backward()
    before = torch.cuda.memory_allocated()  # with the workspaces of CUDA's libraries, which no run can avoid
    torch.cuda.reset_peak_memory_stats()
    trainer.start("cuda").update(rollout, 0)
    assert 1 / 4 < (torch.cuda.max_memory_allocated(0) - before) / lab.plan.gpu_memory_bytes < 1 / 0.8
