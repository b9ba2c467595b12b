# A CNN on every 2-D or 3-D Box of the observation, sized to fit it.
defaults: [auto, _self_]
images: always
