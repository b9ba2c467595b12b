"""Keys that other frameworks have, and Convoy's setting for each. They only serve the refusal of an unknown key.

The names are those of EPyMARL, RLlib, BenchMARL, MARLlib, Stable-Baselines3 and CleanRL.
"""

import re
from collections.abc import Sequence

# From our setting, with a hint after a colon, to their names. A `|` separates the keys of different algorithms.
THEIR_NAMES = {
    "grouping=shared or grouping=independent": (
        "share_parameters share_params share_policy share_policy_params parameter_sharing param_sharing shared_policy"
    ),
    "grouping.policies": "policy_mapping_fn policy_mapping group_map",
    "grouping.train": "policies_to_train",
    "env.copies": "num_envs n_envs batch_size_run num_envs_per_worker num_envs_per_env_runner n_rollout_threads "
    "on_policy_n_envs_per_worker off_policy_n_envs_per_worker",
    "env.id": "env_id env_name map_name scenario_name",
    "env.kwargs": "env_args env_config env_kwargs",
    "env.max_steps": "time_limit episode_limit max_episode_steps",
    "stop.env_steps": "total_timesteps t_max timesteps_total max_n_frames num_env_steps total_steps max_timesteps",
    "stop.iterations": "training_iteration max_n_iters num_iterations",
    "stop.return": "episode_reward_mean episode_return_mean",
    "algo.lr|algo.settings.lr": "learning_rate lr_schedule critic_lr q_lr",
    "algo.lr: a schedule such as [[0,1e-3],[1000000,0]]": "anneal_lr use_linear_lr_decay",
    "algo.actor_lr": "policy_lr",
    "algo.gamma|algo.settings.gamma": "discount discount_factor",
    "algo.gae_lambda|algo.td_lambda|algo.settings.lambda_": "lambda lambda_ lmbda lam",
    "algo.entropy|algo.settings.entropy_coeff": "ent_coef entropy_coef entropy_coeff",
    "algo.clip|algo.settings.clip_param": "clip_coef clip_range clip_param clip_epsilon eps_clip clip_eps",
    "algo.value_weight": "vf_coef vf_loss_coeff critic_coef value_loss_coef",
    "algo.max_grad_norm": "grad_clip grad_norm_clip clip_grad_val",
    "algo.batch_size: the env steps of an iteration, over all copies": (
        "n_steps num_steps train_batch_size rollout_fragment_length train_freq train_frequency batch_episode "
        "frames_per_batch on_policy_collected_frames_per_batch off_policy_collected_frames_per_batch"
    ),
    "algo.epochs|algo.settings.num_epochs": (
        "n_epochs num_epochs update_epochs num_sgd_iter ppo_epoch on_policy_n_minibatch_iters"
    ),
    "algo.minibatches|algo.minibatch_size|algo.settings.minibatch_size": (
        "num_minibatches num_mini_batch minibatch_size sgd_minibatch_size on_policy_minibatch_size"
    ),
    "algo.updates": "gradient_steps off_policy_n_optimizer_steps",
    "algo.replay_size": "buffer_size replay_buffer_size replay_buffer_config off_policy_memory_size",
    "algo.warmup": "learning_starts num_steps_sampled_before_learning_starts off_policy_init_random_frames",
    "algo.target_rate|algo.settings.tau": "tau polyak_tau",
    "algo.target_period": "target_update_interval target_update_interval_or_tau target_network_frequency "
    "target_network_update_freq",
    "algo.policy_delay": "policy_frequency",
    "algo.epsilon: a schedule such as [[0,1.0],[50000,0.05]]": (
        "epsilon_start epsilon_finish epsilon_anneal_time start_e end_e exploration_fraction exploration_initial_eps "
        "exploration_final_eps exploration_eps_init exploration_eps_end"
    ),
    "algo.temperature": "alpha autotune initial_alpha",
    "algo.sequence_length": "max_seq_len data_chunk_length",
    "algo.normalise_values": "standardise_returns use_valuenorm use_popart",
    "algo.reward=team": "common_reward",
    "algo=cc_ppo, or another with a central critic": "use_centralized_V centralised_critic centralized_critic",
    "algo": "algorithm",
    "env": "task environment",
    "model.hidden: a list such as [128,128]": (
        "hidden_dim hidden_size hidden_sizes fcnet_hiddens net_arch num_cells encode_layer"
    ),
    "model.activation": "fcnet_activation activation_fn activation_class",
    "model=gru": "use_rnn use_lstm recurrent core_arch use_recurrent_policy",
    "model.memory": "rnn_hidden_dim lstm_cell_size hidden_state_size",
    "model.agent_id": "obs_agent_id",
    "model.normalise_observations": "norm_obs normalize_obs observation_filter",
    "cluster.runners": "num_workers num_env_runners num_rollout_workers",
    "cluster.learners": "num_learners",
    "cluster=gpu": "cuda use_cuda num_gpus train_device",
    "eval.episodes": "test_nepisode n_eval_episodes evaluation_episodes evaluation_duration",
    "eval.every_env_steps": "test_interval eval_freq evaluation_interval",
    "eval.greedy": "test_greedy deterministic evaluation_deterministic_actions",
    "eval.video": "capture_video render",
    "checkpoint.keep_every": "save_model_interval checkpoint_interval checkpoint_freq save_freq",
    "init_from, or run_dir to resume": "checkpoint_path restore_file restore_path",
    "run_dir": "local_results_path save_folder local_dir storage_path output_dir",
    "run_dir; a sweep takes hydra.sweep.dir and hydra/launcher on the command line": "hydra",
    "wandb.mode": "track use_wandb loggers",
    "wandb.project": "wandb_project wandb_project_name project_name",
}


def our_setting(name: str, keys: Sequence[str] = ()) -> str | None:
    """The setting for what others call `name`. If the config's `keys` are given, it is one that the config has."""
    setting = next((ours for ours, theirs in THEIR_NAMES.items() if name in theirs.split()), None)
    if setting is None:
        return None
    alternatives = setting.split("|")
    if not keys or not setting.startswith(("algo.", "env.")):
        return " or ".join(alternatives)
    present = (one for one in alternatives if re.split("[:=]", one)[0] in keys)
    owner = "algorithm" if setting.startswith("algo.") else "environment"
    return next(present, f"{re.split('[:=]', alternatives[0])[0]}, but this {owner} has no such key")
