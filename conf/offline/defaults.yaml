# With dataset=PATH, these replace the defaults and the tuned settings. Env steps are then steps that have been read.
stop: {env_steps: null, seconds: null, iterations: 200}
eval: {every_env_steps: 102_400}
algo: {batch_size: 2048}

variants:
  - when: {algo.conservative: "!None"}
    algo: {conservative: 1.0, lr: 1e-3}
    variants:
      - when: {algo.updates: "!None"}
        algo: {updates: 32}
