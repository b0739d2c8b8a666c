"""`python healthcheck.py HOST:PORT` exits 0 if the learner or shard there is serving (no TLS)."""

import sys

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from seedbed_protos.channel import CLIENT_OPTIONS


def problem(address: str) -> str | None:
    with grpc.insecure_channel(address, CLIENT_OPTIONS) as channel:
        try:
            status = HealthStub(channel).Check(HealthCheckRequest(), timeout=20).status
        except grpc.RpcError as error:
            return f"{address} does not answer: {error.details()}"
    return None if status == HealthCheckResponse.SERVING else f"{address} is not serving"


if __name__ == "__main__":
    sys.exit(problem(sys.argv[1]))
