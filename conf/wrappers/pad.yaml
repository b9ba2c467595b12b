# Gives every agent the same spaces. The actions that this adds are masked.
stack:
  - _target_: pettingzoo.utils.wrappers.DtypeObservationV1
    dtype: float32
  - pettingzoo.utils.wrappers.PadObservationsV1
  - pettingzoo.utils.wrappers.PadActionSpaceV1
