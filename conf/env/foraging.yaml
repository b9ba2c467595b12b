# Level-based foraging: agents whose levels add up to a food's collect it. The best return is 1. It needs: pip install numba
_target_: convoy_envs.foraging.Foraging
id: Foraging-10x10-3p-3f-v3 # Foraging[-grid][-2s]-10x10-3p-3f[-coop][-ind][-pen]-v3, with any numbers
food_levels: package # paper draws the lower levels that Papoudakis et al. 2021 had
max_steps: null # null is 50
bootstrap: true # false makes the time limit a termination, as in the package
