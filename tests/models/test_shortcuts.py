"""Whatever is done for speed gives what the plain computation gives."""

import pytest
import torch
from gymnasium import spaces

from convoy.models import critics, stacks
from convoy.models import policies as actors
from convoy.models.layers import Tanh
from convoy.models.player import Player
from convoy.models.rows import equal_rows_of, rows_of
from convoy_envs.batch_env import EnvSpec
from convoy_envs.trees import map_tree
from harness import Lab, trainer_for

POLES = "env=cartpole env.copies=4 algo.batch_size=160"
PENDULUMS = "env=gymnasium env.id=Pendulum-v1 env.n_agents=3 env.copies=4 algo.batch_size=160"
PAIRS = "grouping.policies={a:[pole_0,pole_2],b:[pole_1,pole_3]}"
CASES = [
    POLES,
    f"{POLES} model=gru",
    f"{POLES} grouping=independent",
    f"{POLES} grouping=independent model.normalise_observations=false model.hidden=[8]",
    f"{POLES} {PAIRS} algo=cc_ppo",
    f"{POLES} {PAIRS} algo=cc_ppo algo.reward=own",
    f"{POLES} {PAIRS} algo=qmix",
    f"{PENDULUMS} grouping=independent",
    "env=drone grouping=independent env.copies=2 algo.batch_size=40",
]


def unlike_lab(overrides):
    """One whose policies differ in every weight and moment."""
    lab = Lab(*overrides.split())
    lab.iterate()
    with torch.no_grad():
        for weights in lab.trainer.parameters():
            weights += 0.1 * torch.randn_like(weights)
    return lab


def loss_and_gradient(trainer, batch):
    trainer.optimiser.gradient.zero_()
    terms = trainer.loss_terms(batch, 0)
    terms["loss"].backward()
    return terms, trainer.optimiser.gradient.clone()


@pytest.mark.parametrize("overrides", CASES)
def test_stacking_policies_and_skipping_the_absent_change_no_loss_or_gradient(overrides, monkeypatch):
    lab = unlike_lab(overrides)
    trainer, rollout = lab.trainer, lab.sample().without_padding(lab.trainer.layout)
    assert ("cartpole" in overrides) <= (rows_of(rollout.frames.alive) is not None)
    batch = rollout if "qmix" in overrides else trainer.train_batch(rollout)[0]
    quick = loss_and_gradient(trainer, batch)

    alone = [(slice(index, index + 1), policy.span) for index, policy in enumerate(trainer.layout.policies)]
    assert (trainer.actors.runs != alone) == ("grouping" in overrides)
    for module in trainer.modules():
        if hasattr(module, "runs"):
            module.runs = alone
    for module in (actors, critics):
        monkeypatch.setattr(module, "rows_of", lambda _: None)
    monkeypatch.setattr(stacks, "equal_rows_of", None)
    torch.testing.assert_close(quick, loss_and_gradient(trainer, batch), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize("overrides", [f"{POLES} model=gru", f"{POLES} {PAIRS} algo=cc_ppo"])
def test_networks_in_parts_change_no_loss_or_gradient(overrides, rows, monkeypatch):
    lab = unlike_lab(overrides)
    train_batch, _ = lab.trainer.train_batch(lab.sample().without_padding(lab.trainer.layout))
    whole = loss_and_gradient(lab.trainer, train_batch)
    monkeypatch.setattr("convoy.models.rows.ROWS_AT_ONCE", rows)
    torch.testing.assert_close(loss_and_gradient(lab.trainer, train_batch), whole, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("overrides", [case for case in CASES if "gru" not in case])
def test_a_frozen_player_chooses_as_the_actors_do(overrides):
    lab = unlike_lab(overrides)
    frames = lab.sample().frames.at(7)
    plain, frozen = (Player(lab.trainer.actors, lab.worker.env.copies) for _ in range(2))
    frozen.freeze()
    assert frozen.frozen
    torch.testing.assert_close(frozen.decide(frames), plain.decide(frames))


def test_a_frozen_player_with_a_gru_chooses_as_the_unrolled_actors_do():
    lab = unlike_lab(f"{POLES} model=gru")
    player = Player(lab.trainer.actors, lab.worker.env.copies)
    player.freeze()
    step, seen, chosen = lab.worker.env.reset(range(lab.worker.env.copies)), [], []
    for _ in range(30):
        seen.append(map_tree(torch.clone, player.see(step)))
        decision = player.decide(seen[-1])
        chosen.append(decision.action[0])
        step = lab.worker.env.step(player.env_actions(decision))
    frames, actions = map_tree(lambda *leaves: torch.stack(leaves), *zip(seen, chosen, strict=True))
    (scores,) = lab.trainer.actors.unroll(lab.trainer.normalised(frames))
    assert torch.equal(actions[..., 0][frames.acting], scores.argmax(-1)[frames.acting].float())
    assert frames.memory[0][-1].abs().sum() > 0


def test_sampling_follows_the_latest_weights():
    lab = unlike_lab(f"{PENDULUMS} grouping=independent")
    rollout = lab.sample()
    log_prob, _ = lab.trainer.actors.evaluate_actions(
        lab.trainer.normalised(rollout.frames.at(slice(-1))), rollout.steps.action
    )
    torch.testing.assert_close(rollout.steps.log_prob, log_prob, atol=1e-4, rtol=1e-4)


def test_only_neighbours_of_one_shape_are_stacked():
    small, large, choice = spaces.Box(0, 1, (2,)), spaces.Box(0, 1, (3,)), spaces.Discrete(2)
    spec = EnvSpec(range(6), [small, small, large, choice, choice, small], [choice] * 6)
    runs = trainer_for(spec, "grouping=independent").actors.runs
    assert [(run.start, run.stop) for run, _ in runs] == [(0, 2), (2, 3), (3, 4), (4, 5), (5, 6)]


def test_each_policy_gets_as_many_rows_and_all_of_its_own():
    present = torch.tensor([[0, 1, 0, 1, 0], [0, 0, 0, 0, 1], [0, 0, 0, 0, 0]]).bool()
    assert equal_rows_of(present).places.tolist() == [1, 3, 5, 9, 10, 11]


@pytest.mark.parametrize(("is_compiling", "error"), [(False, 2e-7), (True, 5e-7)])
def test_tanh_and_its_gradient(is_compiling, error, monkeypatch):
    monkeypatch.setattr("convoy.models.layers.IS_AMD", True)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: is_compiling)
    values = torch.cat([torch.linspace(-20, 20, 10_001), torch.tensor([-1e30, 1e30])]).requires_grad_()
    result, exact = Tanh()(values), values.double().tanh()
    result.sum().backward()
    torch.testing.assert_close(result.double(), exact, atol=error, rtol=0)
    torch.testing.assert_close(values.grad.double(), 1 - exact.square(), atol=2.5 * error, rtol=0)
