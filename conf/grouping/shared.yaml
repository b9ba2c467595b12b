# One policy and one team for all agents.
# Both keys take all, by_type, by_agent, by_side, or names with their ids and patterns: {red: [0, 1], blue: "blue_*"}.
policies: all
teams: all
train: null # the policies that learn; null is all
