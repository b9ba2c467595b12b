# A multi-layer perceptron on the flattened observation, images too.
defaults: [auto, _self_]
images: never
