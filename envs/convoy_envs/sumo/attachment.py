"""Runs a trained controller, limits included, in a simulation that the user's own script drives."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from traci.step import StepListener

from convoy_envs.refusal import Refusal
from convoy_envs.sumo.control.controller import Control
from convoy_envs.sumo.control.settings import ControlSettings
from convoy_envs.sumo.exported import ExportedPolicy
from convoy_envs.sumo.scenario.files import input_files
from convoy_envs.sumo.scenario.library import Sumo
from convoy_envs.sumo.scenario.window import require_no_program_switch, require_whole_seconds

MARK = "convoy.controller"  # libsumo keeps listeners across simulations, so each attachment marks its own simulation


class Attachment(StepListener):
    """SUMO calls `step` after each of the user's `simulationStep()`."""

    def __init__(self, policy: Any, connection: Sumo, keys: Mapping[str, Any] | None = None) -> None:
        policy = ExportedPolicy(Path(policy)) if isinstance(policy, str | os.PathLike) else policy
        if not policy.env["_target_"].endswith(".SumoEnv") or policy.wrappers:
            raise Refusal("attach takes a policy that was trained with env=sumo and without wrappers.")
        if connection.vehicle.getIDList() or connection.person.getIDList():
            raise Refusal("Attach the policy before the first vehicle departs: taking over would skip a clearance.")
        require_whole_seconds(connection)
        self.sumo, self._policy = connection, policy
        self._control = _control_for(policy, connection, keys or {})
        if policy.fits_any_shape:
            policy.move_to(self._control.spec())
        elif not _has_its_signals(policy, self._control):
            raise Refusal(
                f"The policy controls the signals {', '.join(map(str, policy.agents))}, and this simulation has "
                f"{', '.join(self._control.agents)}. Load the network and the programs that it was trained on."
            )
        begin, end = connection.simulation.getTime(), connection.simulation.getEndTime()
        additional = input_files(connection, "additional-files")
        require_no_program_switch(additional, self._control.agents, begin, end - begin if end >= 0 else np.inf)
        connection.simulation.setParameter("", MARK, str(id(self)))
        self.time = self._next_decision = int(np.ceil(connection.simulation.getTime()))
        self._signals = self._control.begin(self, seed=None)
        policy.reset()
        self.step()
        connection.addStepListener(self)

    def step(self, t: float = 0) -> bool:
        """False takes it off the connection."""
        if self.sumo.simulation.getParameter("", MARK) != str(id(self)):
            return False
        now = self.sumo.simulation.getTime()
        if now > min(self._next_decision, self._signals.next_change):
            raise Refusal(
                f"The simulation went from second {self.time} to {now:g} at once, past a change of the lights. "
                "Call simulationStep() without a time, or advance by at most a second."
            )
        if now == int(now):
            self.time = int(now)
            self._signals.show_until(self.time)
            if now == self._next_decision:
                self._decide()
        return True

    def advance_to(self, time: int) -> None:
        """It is the user's script that advances."""

    def _decide(self) -> None:
        control, signals = self._control, self._signals
        traffic = control.traffic(self.sumo)
        obs, masks = control.look(traffic, signals)
        infos = masks and {agent: {"action_mask": mask} for agent, mask in zip(control.agents, masks, strict=True)}
        actions = self._policy.act(dict(zip(control.agents, obs, strict=True)), infos)
        control.act(traffic, signals, [int(actions[agent]) for agent in control.agents])
        signals.show_until(self.time)
        self._next_decision += control.rules.decision


def _control_for(policy: Any, sumo: Sumo, keys: Mapping[str, Any]) -> Control:
    """With the settings of training. On another network, a policy for any junction gets the rules of a real one."""
    trained = ControlSettings(**{field.name: policy.env[field.name] for field in fields(ControlSettings)})
    if not policy.fits_any_shape:
        return Control(sumo, trained.with_keys(keys, "attach: "))
    if set(map(str, policy.agents)) <= set(sumo.trafficlight.getIDList()):
        control = Control(sumo, trained.with_keys(keys, "attach: "))
        if "signals" in keys or _has_its_signals(policy, control):
            return control
    elsewhere = replace(trained, net=input_files(sumo, "net-file")[0], signals=None, rules_file=None, movements=True)
    return Control(sumo, elsewhere.with_keys(keys, "attach: "))


def _has_its_signals(policy: Any, control: Control) -> bool:
    return sorted(control.agents) == sorted(map(str, policy.agents))
