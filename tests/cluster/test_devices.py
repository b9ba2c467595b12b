"""Choosing the device, and the stand-in by which tests/gpu catches mistakes without a GPU."""

import traceback

import pytest
import torch

import convoy
from gpu.stand_in import MixedDevices, stand_in
from harness import Lab, config_of
from runs.tools import train


@pytest.fixture
def pretend(monkeypatch):
    def gpus(count):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)

    return gpus


@pytest.mark.parametrize(
    ("typed", "device", "share"),
    [
        ("", "cpu", 0),
        ("cluster=gpu", "cuda", 1),
        ("cluster=gpu cluster.device=cpu", "cpu", 0),
        ("cluster=gpu cluster.gpus_per_learner=0", "cpu", 0),
        ("cluster.device=cuda:1", "cuda:1", 1),
        ("cluster=slurm cluster.gpus_per_learner=0.25", "cuda", 0.25),
        ("cluster=gpu ~cluster.device", "cuda", 1),  # as in a user's file that has no such key
    ],
)
def test_the_device_and_the_share_of_a_gpu_agree(typed, device, share):
    cluster = config_of(*typed.split()).cluster
    assert (cluster.device, cluster.gpus_per_learner) == (device, share)


@pytest.mark.parametrize(
    ("gpus", "typed", "said", "fix"),
    [
        (0, "cluster=gpu", "need 1 GPU, and PyTorch finds 0", "cluster.device=cpu"),
        (2, "cluster.device=cuda:2", "no cuda:2: PyTorch finds 2", "cluster.device=cuda"),
        (1, "cluster=gpu cluster.learners=3", "need 3 GPUs", "cluster.gpus_per_learner=0.33"),
        (2, "cluster.gpus_per_learner=0.6 cluster.learners=3", "need 3 GPUs", "cluster.gpus_per_learner=0.5"),
        (2, "cluster.device=cuda:1 cluster.learners=1", "each learner its GPU", "cluster.device=cuda"),
        (2, "cluster.device=cuda:1 mode=tune", "each trial its GPU", "cluster.device=cuda"),
    ],
)
def test_gpus_that_are_not_there_are_refused_with_a_fix_that_works(gpus, typed, said, fix, pretend):
    pretend(gpus)
    with pytest.raises(convoy.Refusal, match=f"{said}.*{fix}"):
        convoy.check(convoy.compose(*typed.split()))
    convoy.check(convoy.compose(*typed.split(), fix))


@pytest.mark.parametrize("device", ["gpu", "cuda:0,1"])
def test_what_is_no_device_is_refused(device):
    with pytest.raises(convoy.Refusal, match="must be cpu, cuda, or cuda:N"):
        convoy.compose(f"cluster.device='{device}'")


@pytest.mark.slow
@pytest.mark.skipif(torch.backends.cuda.is_built(), reason="the allocation need not fail")
@pytest.mark.parametrize("algo", ["ppo", "rllib_ppo"])
def test_with_a_pretended_gpu_a_run_gets_to_the_first_allocation(algo, pretend, tmp_path):
    pretend(1)
    with pytest.raises(AssertionError, match="not compiled with CUDA") as error:
        train(tmp_path, "cluster=gpu", f"algo={algo}")
    assert "_map_module_to_device" in [frame.name for frame in traceback.extract_tb(error.tb)]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda there, here: there + here,
        lambda there, here: there @ here,
        lambda there, here: there.gather(0, here.long()),
        lambda there, here: there.index_select(0, here[0].long()),
        lambda there, here: here[there.long()],
        lambda there, here: here.sum().add_(there.sum()),
        lambda there, here: torch.stack([there.sum(), here.sum()]),
        lambda there, here: torch.nn.functional.embedding(here.long(), there),
    ],
)
def test_the_stand_in_refuses_what_cuda_refuses(mistake):
    with stand_in(), pytest.raises(MixedDevices):
        mistake(torch.eye(2, device="cuda"), torch.eye(2))


def test_the_stand_in_takes_what_cuda_takes_and_keeps_the_values():
    with stand_in():
        there = torch.tensor([[1.0, 2.0], [3.0, 4.0]], device="cuda")
        there[0].mul_(torch.tensor(10.0))
        assert there.is_meta
        assert there.T[torch.tensor([1])].tolist() == [[20, 4]]
        assert there[there > 5].sum().item() == 30


def test_a_tensor_left_on_the_cpu_fails_the_update():
    lab = Lab("experiment=debug")
    with stand_in():
        trainer = lab.plan.trainer().start("cuda")
        trainer.trains = trainer.trains.cpu()
        with pytest.raises(MixedDevices):
            trainer.update(lab.sample(), 0)


def test_large_networks_are_refused_before_they_are_built(monkeypatch):
    def only_outlines(layer, *_):
        assert layer.is_meta

    monkeypatch.setattr(torch.nn.init, "orthogonal_", only_outlines)
    # A GRU of 16,384 has 3 * 16,384^2 weights of 4 bytes, 3 GiB. Learning holds them 4 times, and saving 6 more.
    with pytest.raises(convoy.Refusal, match=r"would need about 30\.\d GiB.*limits\.memory_gb.*model\.memory"):
        convoy.check(convoy.compose("model=gru", "model.memory=16384", "limits.memory_gb=1"))
