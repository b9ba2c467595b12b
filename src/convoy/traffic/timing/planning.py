"""The steps of `convoy-signals plan`: search, audit, compare, and write."""

from collections.abc import Sequence
from contextlib import closing
from datetime import timedelta
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from convoy.cluster.processes import separate_processes
from convoy.runs.console import say
from convoy.traffic.outputs import publishing
from convoy.traffic.timing.comparison import CITYS, NEW, WEBSTERS, Comparison
from convoy.traffic.timing.search import CHOOSING_SEEDS, FRESH_SEEDS, Budget, Search
from convoy.traffic.timing.sheet import write_sheet
from convoy.traffic.timing.site import PlanSite, settings_of
from convoy.traffic.timing.space import PlanSpace
from convoy.traffic.timing.trials import CITY, Plan, Record, Trials
from convoy_envs.refusal import Refusal
from convoy_envs.sumo.scenario.additional import programs_as_xml
from convoy_envs.sumo.scenario.simulation import Simulation

PLAN_FILE = "plan.add.xml"
RULE_KEYS = {"rules_file", *(f"{it}_seconds" for it in ("yellow", "max_green", "max_red", "max_wait"))}


def make_plan(sumocfg: Path, folder: Path, budget: Budget, overrides: Sequence[str] = ()) -> None:
    settings, destination = settings_of(sumocfg, overrides), folder / PLAN_FILE
    typed = {line.partition("=")[0].removeprefix("env.") for line in overrides}
    with closing(Simulation()) as simulation:
        site = PlanSite(simulation, settings)
        if destination.resolve() in map(Path.resolve, site.inputs):
            raise Refusal(f"{sumocfg} loads {destination}, which would be replaced. Name another folder with -o.")
        for note in site.notes:
            say(f"Note: {note}")
        window = " to ".join(str(timedelta(seconds=site.window.begin + it)) for it in (0, site.window.evaluation))
        with publishing(folder) as scratch, separate_processes(budget.cores) as pool:
            say(f"Planning for {window}. Signals: {len(site.signals)}. Cores: {budget.cores}.")
            trials = Trials(site.demands, pool, Record(folder / "search.json", site.fingerprint()))
            found, comparison, statements = _best(site, trials, budget, typed)
            logics = ElementTree.fromstring(found) if found else site.city_programs()
            plan = programs_as_xml(logics, site.free_program_id())
            (scratch / PLAN_FILE).write_text(plan, encoding="utf-8")
            facts = {
                "Scenario": " ".join([str(sumocfg), *overrides]),
                "Window": window,
                "Fresh seeds": f"{FRESH_SEEDS[0]} to {FRESH_SEEDS[-1]}",
                "SUMO": simulation.version,
            }
            write_sheet(scratch, plan, site, comparison, statements, facts)
    for line in [*statements, f"Plan: {destination}", f"Timing sheet: {folder / 'timing.html'}"]:
        say(line)


def _best(site: PlanSite, trials: Trials, budget: Budget, typed: set[str]) -> tuple[Plan, Comparison, list[str]]:
    """The plan to write, how the best one that passes the audit compares, and what there is to say."""
    search, plans, audit = Search(PlanSpace(site.signals), trials, budget), {CITYS: CITY}, []
    try:
        webster = site.webster()
        plans[WEBSTERS] = search.plan_of(webster)
    except Refusal as refusal:
        webster = None
        say(f"Note: SUMO's tools cannot make Webster's plan for this scenario: {str(refusal).splitlines()[-1]}")
    for plan in search.finalists(webster):
        if not (broken := _broken_rules(plan, site, trials)):
            plans[NEW] = plan
            audit.append("Audit of SUMO's signal log: the new plan kept every rule.")
            break
        audit.append(f"A plan was dropped, since it broke rules in the audit: {', '.join(broken)}.")
    say(f"Comparing on {len(FRESH_SEEDS)} fresh seeds.")
    comparison = Comparison(dict(zip(plans, trials.run(list(plans.values()), FRESH_SEEDS), strict=True)))
    statements = [*comparison.statements(), *dict.fromkeys(audit)]
    if comparison.is_better:
        return plans[NEW], comparison, statements
    broken = _broken_rules(CITY, site, trials) if typed & RULE_KEYS else []
    greens = ((stage.green, it.rules) for it in site.signals for stage in it.junction.program.stages)
    if "min_green_seconds" in typed and any(green.shortest < rules.min_green for green, rules in greens):
        broken = sorted({*broken, "least green"})  # the audit does not hold a city's own program to that key
    if broken:
        statements.insert(0, f"The city's plan breaks your rules: {', '.join(broken)}.")
    if broken and NEW in plans:
        return plans[NEW], comparison, [f"{PLAN_FILE} is the new plan, though it is not clearly better.", *statements]
    verdict = f"The search found nothing that is clearly better than the city's plan, so {PLAN_FILE} is that plan."
    return CITY, comparison, [verdict, *statements]


def _broken_rules(plan: Plan, site: PlanSite, trials: Trials) -> list[str]:
    return trials.record.once(("audit", plan), partial(site.audit, plan, CHOOSING_SEEDS[0]))
