# A policy for each type of agent (drone_0 and drone_1 are of type drone), and one team.
policies: by_type
teams: all
train: null # the policies that learn; null is all
