"""The plug-in for traffic signal control: a model for any junction, a trained policy, the traffic report, and the
command `convoy-signals`.

The rest of Convoy never imports it. It joins through the hooks that a user's own environment and model have.
"""
