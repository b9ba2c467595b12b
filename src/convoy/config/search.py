"""Schema of the `search` group, for `mode=tune`."""

from convoy.config.section import Section


class SearchConfig(Section):
    name: str
