# Agents swap rooms through a one-cell corridor. The best return is -39 for four agents and -17 for two.
_target_: convoy_envs.switch.Switch
n_agents: 4 # 2 to 4
