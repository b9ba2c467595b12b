# With dataset=PATH, these replace the defaults and the tuned settings. Env steps are then steps that have been read.
stop: {env_steps: null, seconds: null, iterations: 200}
eval: {every_env_steps: 51_200}
algo: {batch_size: 2048}

variants:
  - when: {algo.conservative: "!None"}
    algo: {conservative: 2.0}
    variants:
      - when: {algo.updates: "!None"}
        algo: {updates: 32}
      - when: {env.name: foraging, algo.epsilon: "!None"} # a step's worth differs little between actions
        algo: {conservative: 10.0}
