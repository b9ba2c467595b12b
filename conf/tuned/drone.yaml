when: {env.name: drone}
checkpoint: {metric: rescued} # the return also depends on how far away the targets happen to lie
stop: {env_steps: 300_000}
eval: {every_env_steps: 25_000}

variants:
  - when: {algo.name: [qmix, vdn, iql]}
    algo: {bins: 3}
