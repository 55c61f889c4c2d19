"""Finds out how many workers the cluster has room for, by reserving that room.

A seat is a placement group. One that is pending also asks the autoscaler for a node, and one that is granted is
certainly not another job's. Ray frees them all if the driver dies.
"""

import time

import ray
from ray._private.state import state
from ray.core.generated.gcs_pb2 import PlacementGroupTableData as Row  # type: ignore[attr-defined]
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from narm_dist.runtime.placement import Placement, Resources


class Seats:
    """The first `together` come all at once, so that two waiting jobs cannot each hold half of what both need."""

    def __init__(self, resources: Resources, count: int, together: int = 0) -> None:
        self.resources, self.count, self.together = resources, count, together
        self.first = placement_group([resources] * together) if together else None
        self.others = list[PlacementGroup]()
        self.granted, self.changed = 0, time.monotonic()

    def settled(self, seconds: float) -> int:
        """How many are granted, once that is all of them or has not changed for so long. Until then, 0."""
        created, granted = {row.placement_group_id for row in _own_groups() if row.state == Row.CREATED}, 0
        if self.first is None or self.first.id.binary() in created:
            self.others = self.others or [
                placement_group([self.resources]) for _ in range(self.together, self.count)
            ]
            granted = self.together + sum(group.id.binary() in created for group in self.others)
        if granted != self.granted:
            self.granted, self.changed = granted, time.monotonic()
        return granted if granted == self.count or time.monotonic() - self.changed >= seconds else 0


def release_all() -> None:
    """Ray Train's placement group too, which ends its workers, even frozen ones."""
    for row in _own_groups():
        if row.state != Row.REMOVED:
            remove_placement_group(PlacementGroup(ray.PlacementGroupID(row.placement_group_id)))


def live_nodes() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def draining_nodes() -> set[str]:
    """Those about to go, such as a spot instance that has had its notice."""
    return set(state.get_draining_nodes())


def most_room(placement: Placement) -> int:
    """On the nodes that are there, or on all that the autoscaler may start."""
    limits = state.get_max_resources_from_cluster_config() or {}
    return max(placement.room_on(live_nodes()), placement.room_on([dict(limits)]))


def _own_groups() -> list[Row]:
    job = bytes.fromhex(ray.get_runtime_context().get_job_id())
    rows = map(Row.FromString, state._connect_and_get_accessor().get_placement_group_table())
    return [row for row in rows if row.creator_job_id == job]
