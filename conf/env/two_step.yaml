# The two-step game of the QMIX paper: the best return is 8, and a sum of values settles for 7.
_target_: convoy_envs.two_step.TwoStep
