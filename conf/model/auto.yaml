# A multi-layer perceptron, with a CNN in front of each part of the observation that looks like an image.
hidden: [64, 64] # the encoder's width, then further layers
activation: tanh # or relu, elu, silu
layer_norm: ${oc.select:algo.layer_norm,false} # before each activation; algo=pqn asks for it
memory: 0 # units of a GRU after those layers
last_action: false # the policy also gets its agent's previous action
init: orthogonal # or uniform, which is PyTorch's own for each layer
images: auto # never flattens them; always takes every 2-D or 3-D Box for one
agent_id: true # agents that share a policy each get a learned embedding
normalise_observations: true # by their running mean and deviation
encoder:
  _target_: convoy.models.encoders.Encoder
communication: null # or a layer after the encoder, through which the agents of a policy hear each other
policy: # each agent acts by itself; a subclass can let them attend to each other
  _target_: convoy.models.policies.Actor
