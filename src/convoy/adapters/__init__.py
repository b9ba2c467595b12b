"""Turns somebody's environment into a `BatchEnv`. `build.EnvRecipe` is the way in."""
