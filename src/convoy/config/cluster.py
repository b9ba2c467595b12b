"""Schema of the `cluster` group."""

from typing import Annotated

from pydantic import Field

from convoy.config.section import Count, Natural, NonNegative, Section


class ClusterConfig(Section):
    name: str
    runners: Natural | None
    learners: Natural
    threads: Count
    gpus_per_learner: Annotated[float, Field(ge=0, le=1)]
    address: str | None
    wait_seconds: NonNegative
