"""The Prometheus endpoint. The number of series does not depend on the number of actors."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from seedbed_learner.telemetry.progress import Gauges
from seedbed_protos.address import Address

_COUNTERS = {
    "steps": "Actions applied to training environments.",
    "frames": "Steps times the action repeat.",
    "updates": "Training updates.",
    "samples": "Steps trained on.",
    "episodes": "Finished training episodes.",
    "restarts": "Times the run was resumed.",
}
_GAUGES = {
    "actors": "Connected actor processes.",
    "lanes": "Seats of the connected training environments.",
    "replay_size": "Steps in the replay.",
    "replay_bytes": "Memory that the replay takes.",
    "mean_return": "Mean raw return of the last 20 training episodes.",
    "eval_return": "Mean raw return of the latest evaluation.",
    "policy_lag": "Updates between the weights that acted and those being trained.",
}


class BatchHistograms:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._seconds = Histogram(
            "seedbed_inference_seconds",
            "Time to serve one batch.",
            buckets=[1e-4 * 2**power for power in range(15)],
            registry=registry,
        )
        self._rows = Histogram(
            "seedbed_inference_batch_rows",
            "Rows in one batch.",
            buckets=[2**power for power in range(14)],
            registry=registry,
        )

    def observe(self, rows: int, seconds: float) -> None:
        self._rows.observe(rows)
        self._seconds.observe(seconds)


class MetricsEndpoint(Collector):
    def __init__(self, address: Address, gauges: Gauges) -> None:
        self._gauges = gauges
        registry = CollectorRegistry()
        registry.register(self)
        self.histograms = BatchHistograms(registry)
        self._server, _ = start_http_server(address.port, address.host, registry)
        self.address = Address(address.host, self._server.server_port)

    def collect(self) -> Iterator[Metric]:
        figures, counters = self._gauges.read(), self._gauges.counters
        for name, doc in _COUNTERS.items():
            yield CounterMetricFamily(f"seedbed_{name}", doc, figures[name])
        for name, doc in _GAUGES.items():
            value = float("nan") if figures[name] is None else figures[name]
            yield GaugeMetricFamily(f"seedbed_{name}", doc, value)
        doc = "Time that each stage kept the others waiting."
        yield _labelled("seedbed_stage_seconds", doc, "stage", counters.stages.seconds())
        faults: dict[str, float] = {
            "lost_stream": counters.lost_streams,
            "refused_stream": counters.refused_streams,
            "non_finite_loss": counters.non_finite_losses,
        }
        yield _labelled("seedbed_faults", "Faults since this process started.", "kind", faults)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


def _labelled(name: str, doc: str, label: str, values: dict[str, float]) -> Metric:
    family = CounterMetricFamily(name, doc, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
