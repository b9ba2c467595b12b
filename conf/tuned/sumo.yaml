# A simulated step is dear, so batches are small and each is used often. Queues answer a signal within a minute.
when: {env.name: sumo}
checkpoint: {metric: delay, goal: min}
stop: {env_steps: 10_800}
eval: {episodes: 3, selection_episodes: 2, every_env_steps: 5400}

variants:
  - when: {env.map: 4x4, env.sumocfg: null, env.net: null}
    env: {detector_meters: 70} # as far as a vehicle drives between two decisions
  - when: {algo.name: [ppo, cc_ppo]}
    algo: {batch_size: 120, epochs: 8, gae_lambda: 0.8, entropy: 0.003, lr: [[0, 2e-3], [10_800, 1e-4]]}
  - when: {algo.name: [qmix, vdn, iql]}
    algo: {batch_size: 120, updates: 20, sequence_length: 6, gamma: 0.9, warmup: 240, epsilon: [[0, 1.0], [3000, 0.03]]}
    stop: {env_steps: 7200}
    eval: {every_env_steps: 3600}
  - when: {algo.name: ia2c}
    algo: {batch_size: 60, lr: 2e-3, gamma: 0.9, gae_lambda: 0.8}
  - when: {algo.name: pqn}
    algo: {batch_size: 120, epochs: 4, gamma: 0.9, epsilon: [[0, 1.0], [3000, 0.03]]}
  - when: {algo.name: [isac, iddpg]}
    algo: {batch_size: 120, updates: 20, warmup: 240}
  - when: {algo.name: iddpg}
    algo: {noise: [[0, 1.0], [3000, 0.03]]}
  # One set for all RESCO maps. Their demand changes through the hour, and some queues reach the edge of the map.
  - when: {env.map: [grid4x4, arterial4x4, "cologne*", "ingolstadt*"], env.sumocfg: null, env.net: null}
    env: {reward: delay, episode_seconds: null, detector_meters: 100}
    stop: {env_steps: 54_000, seconds: 1200}
    eval: {every_env_steps: 9000}
    variants:
      - when: {algo.name: [ppo, cc_ppo]}
        algo: {batch_size: 360, gamma: 0.85, lr: [[0, 2e-3], [54_000, 1e-4]]}
  # A network of your own gets the cities' settings, under either key that can name it.
  - &own_network
    when: {env.sumocfg: "*.*"}
    checkpoint: {metric: person_delay}
    env:
      reward: spillback
      episode_seconds: null
      detector_meters: 100
      lockup_seconds: 400
      baselines: [fixed, webster, actuated, random, greedy, max_pressure, max_pressure_queues, gated_max_pressure]
    stop: {env_steps: 54_000, seconds: 1200}
    eval: {every_env_steps: 9000}
    variants:
      - when: {algo.name: [ppo, cc_ppo]}
        algo: {batch_size: 360, gamma: 0.85, lr: [[0, 2e-3], [54_000, 1e-4]]}
  - <<: *own_network
    when: {env.net: "*.*"}
  - &many_networks
    when: {env.map: generated, env.sumocfg: null, env.net: null}
    checkpoint: {metric: person_delay}
    env: {reward: root-delay, detector_meters: 100, lockup_seconds: 300}
    stop: {env_steps: 54_000}
    eval: {every_env_steps: 18_000}
    variants:
      - when: {algo.name: [ppo, cc_ppo]}
        algo: {batch_size: 1800, epochs: 4, minibatches: 12, gamma: 0.9, gae_lambda: 0.7, lr: [[0, 1.5e-3], [54_000, 1e-4]]}
  - <<: *many_networks
    when: {env.networks: "[[]*"} # any list
  - when: {model.name: any_junction}
    env: {movements: true}
  - when: {algo.name: "rllib_*"}
    algo: {batch_size: 120}
