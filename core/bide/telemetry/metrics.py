"""A server's meters, as Prometheus reads them."""

from collections.abc import Iterator
from importlib.metadata import version

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bide.telemetry.meter import Meters
from bide.verdicts.diagnosis import Action

# Not `namespace`: Prometheus gives that label to bide's own pod, and would rename ours.
_SERVED = "served_namespace"


def registry_of(meters: Meters, *, observe: bool) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Reader(meters, observe))
    ProcessCollector(registry=registry)
    return registry


class _Reader(Collector):
    def __init__(self, meters: Meters, observe: bool) -> None:
        self._meters = meters
        self._about = [version("bide"), "observe" if observe else "act"]

    def collect(self) -> Iterator[Metric]:
        where = ["part", _SERVED]
        by_verdict = [*where, "cause", "action"]
        info = GaugeMetricFamily("bide_info", "Always 1.", labels=["version", "mode"])
        verdicts = CounterMetricFamily("bide_verdicts", "Verdicts reached.", labels=by_verdict)
        tasks = GaugeMetricFamily("bide_tasks", "Tasks by present verdict.", labels=by_verdict)
        actions = CounterMetricFamily("bide_actions", "What bide did.", labels=by_verdict)
        waited = CounterMetricFamily(
            "bide_waited_seconds", "How long tasks have waited.", labels=[*where, "cause"]
        )
        saved = CounterMetricFamily(
            "bide_retries_saved", "New pods at no retry of the user's.", labels=[*where, "cause"]
        )
        remedies = CounterMetricFamily(
            "bide_remedies", "Pods that bide changed.", labels=[*where, "remedy", "avoided_node"]
        )
        problems = CounterMetricFamily(
            "bide_problems", "What kept bide from its job.", labels=[*where, "problem"]
        )
        leader = GaugeMetricFamily("bide_leader", "1 if this replica decides.", labels=where)
        watching = GaugeMetricFamily("bide_watching", "1 while every watch is up.", labels=where)
        queue = GaugeMetricFamily("bide_queue_length", "Pods in line for quota.", labels=[_SERVED])
        reached = GaugeMetricFamily(
            "bide_webhook_reached", "1 if the API server reaches the webhook.", labels=["part"]
        )

        info.add_metric(self._about, 1)
        for part, is_reached in self._meters.reached.items():
            reached.add_metric([part], is_reached)
        for own, meter in self._meters.all.items():
            if meter.state:
                leads, sees = meter.state()
                leader.add_metric(own, leads)
                watching.add_metric(own, sees)
            meter.settle()
            for tally in meter.tallies.values():
                verdicts.add_metric([*own, tally.cause, str(tally.action)], tally.reached)
                if tally.present:
                    tasks.add_metric([*own, tally.cause, str(tally.action)], tally.present)
                if tally.action == Action.WAIT:
                    waited.add_metric([*own, tally.cause], tally.seconds)
            for cause, count in meter.retries_saved.items():
                saved.add_metric([*own, cause], count)
            for (action, cause), count in meter.actions.items():
                actions.add_metric([*own, cause, action], count)
            for remedy, count in meter.remedies.items():
                remedies.add_metric([*own, *remedy], count)
            for problem, count in meter.problems.items():
                problems.add_metric([*own, problem], count)
        for namespace, line in self._meters.queues.items():
            queue.add_metric([namespace], len(line))
        yield from (
            info,
            verdicts,
            tasks,
            actions,
            waited,
            saved,
            remedies,
            problems,
            leader,
            watching,
            queue,
            reached,
        )
