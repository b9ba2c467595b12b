# Each type of agent is a team with its own policy; if there is one type, each agent is.
policies: by_side
teams: by_side
train: null # the policies that learn; null is all
