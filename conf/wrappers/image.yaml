# RGB images become the last four frames in grey: uint8 [64, 64, 4].
stack:
  - _target_: supersuit.resize_v1
    x_size: 64
    y_size: 64
  - pettingzoo.utils.wrappers.ColorReductionObservationV1
  - _target_: pettingzoo.utils.wrappers.FrameStackV3
    stack_size: 4
