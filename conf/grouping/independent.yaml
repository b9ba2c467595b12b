# A policy for each agent, and one team.
policies: by_agent
teams: all
train: null # the policies that learn; null is all
