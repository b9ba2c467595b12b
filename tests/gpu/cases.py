"""Each family of algorithms and each model, on environments that bring each kind of space and life cycle."""

import math

import convoy
from convoy.cluster.devices import PEAK_MEMORY
from runs.tools import rows

TOY = "env=custom env.factory=toy_envs"
IMAGES = f"{TOY}.factories.images"
DRONES = "env=drone env.area_size=100 env.n_drones=4 env.time_factor=5 env.max_cycles=7"  # deaths and truncations
MODELS = {"auto": DRONES, "mlp": "env=cartpole grouping=independent", "gru": DRONES, "cnn": IMAGES}
OURS = [
    *(f"algo={algo} model={model} {env}" for algo in ("cc_ppo", "qmix") for model, env in MODELS.items()),
    f"algo=ppo model=mlp {MODELS['mlp']}",
    f"algo=vdn {DRONES}",
    f"algo=cc_ppo algo.critic.input=observations algo.critic.other_actions=true grouping=competitive {DRONES}",
    f"algo=ppo {TOY}.factories.unlike",
    f"algo=ppo {TOY}.factories.observing +env.kwargs.space=nested",
    f"algo=ppo model=gru {TOY}.rllib_envs.Configured +env.kwargs.turns=true +env.kwargs.steps=6",
    f"algo=iql model=gru {TOY}.factories.aec +env.kwargs.turns=true +env.kwargs.masks=info",
    f"algo=iql algo.reward=team {TOY}.factories.parallel +env.kwargs.lives=comes_back",
    f"algo=coma model=gnn {TOY}.factories.parallel +env.kwargs.lives=comes_back",
    f"algo=happo grouping=by_type {DRONES}",
    f"algo=mat {DRONES}",
    f"algo=qplex model=agent_attention {DRONES}",
    f"algo=pqn model=gru {DRONES}",
    "algo=hasac env=cartpole grouping=independent",
    f"algo=masac {DRONES}",
    f"algo=facmac model=gru {DRONES}",
]
STOCK = [
    f"algo={algo} model={model} {env}"
    for algo in ("rllib_ppo", "rllib_sac")
    for model, env in {"auto": f"{TOY}.factories.parallel", "mlp": "env=cartpole", "cnn": IMAGES}.items()
]
ON_THE_DEVICE = [
    f"algo=cc_ppo algo.epochs=1 {TOY}.tensors.Motley",
    "algo=qmix env=spread env.backend=torch",
    "algo=ppo algo.epochs=1 env=cartpole env.backend=torch cluster.precision=bfloat16",
    "algo=cc_ppo env=spread env.backend=torch cluster.compile=true",
    f"algo=qmix model=gru {DRONES} env.backend=torch cluster.compile=true",
]


def short(case):
    return case.replace(f"{TOY}.", "").replace(DRONES, "env=drone")


def train_on_the_gpu(run_dir, card, *overrides):
    """Checks what every run on a GPU must show, and returns its speed after the first iteration."""
    summary = convoy.train(convoy.compose("experiment=debug", "cluster=gpu", f"run_dir={run_dir}", *overrides))
    assert (summary["status"], summary["device"]) == ("finished", f"cuda:0 ({card})")
    first, *_, last = rows(run_dir)
    assert 0 < first[PEAK_MEMORY] <= last[PEAK_MEMORY]
    assert math.isfinite(last.get("loss", last.get("rllib/total_loss")))
    assert not last.get("skipped_updates")
    return (last["env_steps"] - first["env_steps"]) / (last["seconds"] - first["seconds"])
