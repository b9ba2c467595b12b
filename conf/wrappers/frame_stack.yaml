# Each agent sees its last four observations.
stack:
  - _target_: pettingzoo.utils.wrappers.FrameStackV3
    stack_size: 4
