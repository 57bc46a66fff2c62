"""The service's Prometheus metrics."""

from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from paracap.serving.schemas import ProblemKind

SECONDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
PHOTOS = (1, 2, 4, 8, 16, 32)


class Metrics:
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("paracap_requests", "Requests to /caption.", ["status"], registry=own)
        self.seconds = Histogram("paracap_request_seconds", "The time to a 200 answer.", buckets=SECONDS, registry=own)
        self.in_progress = Gauge("paracap_requests_in_progress", "Requests that were admitted.", registry=own)
        self.photos = Counter("paracap_photos", "Photos, captioned or unreadable.", ["outcome"], registry=own)
        self.batch = Histogram("paracap_batch_photos", "Photos searched together.", buckets=PHOTOS, registry=own)
        self.model = Gauge("paracap_model", "1 for the model that answers.", ["model"], registry=own)
        self.loads = Counter("paracap_model_loads", "Attempts to load a model.", ["outcome"], registry=own)
        self.problem = Gauge("paracap_problem", "1 while the alias cannot be followed.", ["kind"], registry=own)
        # An alert needs its series to exist from the start.
        for kind in get_args(ProblemKind):
            self.problem.labels(kind)
        for outcome in ("loaded", "failed"):
            self.loads.labels(outcome)
