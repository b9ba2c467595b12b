# Scores a signal's phases by their movements. Its weights fit any junction of any network. It needs env.movements=true.
defaults: [auto, _self_]
activation: relu
images: never
agent_id: false
normalise_observations: false
encoder:
  _target_: convoy.traffic.model.MovementEncoder
  quantities: ${oc.select:env.movement_quantities,62} # the table's columns before those of the actions
  units: 64 # for each movement
policy:
  _target_: convoy.traffic.model.PhaseScorer
