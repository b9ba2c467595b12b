when: {env.name: cartpole, algo.name: [ppo, cc_ppo]}
stop: {env_steps: 200_000}
eval: {every_env_steps: 50_000}
