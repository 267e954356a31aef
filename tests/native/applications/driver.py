"""Runs one Ray task on each node of the job."""

import os
import socket

import ray
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy


@ray.remote
def host_name() -> str:
    return socket.gethostname()


def main() -> None:
    ray.init()
    nodes = int(os.environ["SLURM_JOB_NUM_NODES"])
    group = placement_group([{"CPU": 1}] * nodes, strategy="STRICT_SPREAD")
    ray.get(group.ready(), timeout=200)
    places = [PlacementGroupSchedulingStrategy(group, bundle) for bundle in range(nodes)]
    tasks = [host_name.options(scheduling_strategy=place).remote() for place in places]
    for host in ray.get(tasks, timeout=200):
        print(f"result: a task ran on {host}", flush=True)


if __name__ == "__main__":
    main()
