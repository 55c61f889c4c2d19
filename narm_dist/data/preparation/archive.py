"""The clicks that a data set keeps as they were read, so that later logs can join them.

The stored sessions would not do: they lack the lone click before midnight, and whatever a filter dropped.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from narm_dist.data.logs.files import LogFile
from narm_dist.data.logs.layout import Shape
from narm_dist.data.preparation.buckets import FileSummary, Log, Spill, check_alike, scan_clicks
from narm_dist.data.preparation.copies import ADDED_BEFORE, Copies
from narm_dist.data.preparation.workspace import MapBuckets, Workspace, open_file
from narm_dist.errors import NarmError
from narm_dist.storage import locate, make_folder, names_in

FOLDER = "clicks"


def write_clicks(path: UPath, clicks: pa.Table) -> None:
    """Uncompressed, since compressing would add a tenth to the time that preparing takes."""
    deltas = dict.fromkeys({"time", "row"} & set(clicks.column_names), "DELTA_BINARY_PACKED")
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with open_file(path, "wb") as file:
        pq.write_table(clicks, file, column_encoding=deltas, write_batch_size=1 << 16, **plain)


class Intake(NamedTuple):
    """What each bucket's task needs to keep its new clicks."""

    folder: UPath
    edition: int
    first_row: int  # of the new files

    def keep(self, bucket: int, clicks: pa.Table) -> None:
        new = clicks.filter(clicks["row"].to_numpy() >= self.first_row) if self.first_row else clicks
        if len(new):
            write_clicks(self.folder / f"{self.edition:05}-{bucket:03}.parquet", new)


@dataclass(frozen=True)
class Archive:
    folder: UPath
    record: dict[str, Any]  # as in the manifest; empty before the first edition

    @property
    def edition(self) -> int:
        """The one being made."""
        return self.record.get("edition", 0) + 1

    def has(self, file: LogFile) -> bool:
        return any(
            tuple(log["file"]) == (str(file.path), file.size, file.version) for log in self.record["logs"]
        )

    def own_files(self) -> list[str]:
        """Of the edition being made."""
        return sorted(name for name in names_in(self.folder) if name.startswith(f"{self.edition:05}-"))

    def joined(self, new: Log, space: Workspace, map_buckets: MapBuckets) -> tuple[Log, Intake]:
        """The kept clicks and then the new ones, as if all their files had been read just now."""
        make_folder(self.folder)
        earlier = list(map(self._summary, self.logs))
        check_alike(Log([Spill(self.folder, earlier), *new.spills]).files)
        paths = [self.folder / name for name in self.record.get("files", [])]
        if missing := sorted({path.name for path in paths} - set(names_in(self.folder))):
            raise NarmError(
                f"{self.folder / missing[0]} is gone, so nothing can be added. Prepare all logs anew."
            )
        kept = scan_clicks(space, paths, earlier, len(new.spills), map_buckets)
        return Log(kept + new.spills), Intake(self.folder, self.edition, sum(file.rows for file in earlier))

    @property
    def logs(self) -> list[dict[str, Any]]:
        """The files that it has read."""
        return self.record.get("logs", [])

    def next_record(self, new: Log, given: list[LogFile], copies: Copies) -> dict[str, Any]:
        logs, added = list(self.logs), 0
        for number, (file, source) in enumerate(zip(new.every_file, given, strict=True)):
            self._check_unedited(file.path, copies.of_archived_clicks[number])
            clicks = file.counts["kept"] + file.counts[ADDED_BEFORE]
            if clicks and clicks == copies.of_archived_clicks[number]:
                file.counts.clear()  # a copy of what is there counts for nothing
            added += file.counts["kept"]
            roles, *layout = file.shape
            logs.append(
                {
                    "file": [str(source.path), source.size, source.version],
                    "shape": [sorted(roles), *layout],
                    "clicks": clicks,
                }
                | {"chosen": file.chosen, "integer_roles": sorted(file.integer_roles)}
                | {"counts": +file.counts, "rows": file.rows}
            )
        files = self.record.get("files", []) + self.own_files()
        return {"edition": self.edition, "added_clicks": added, "files": files, "logs": logs}

    def _check_unedited(self, path: UPath, repeats: int) -> None:
        """A file may grow, or start afresh. One that was corrected would leave its wrong clicks behind."""
        before = [log["clicks"] for log in self.logs if log["file"][0] == str(path)]
        if before and 0 < repeats < before[-1]:
            raise NarmError(
                f"{self.folder.parent} holds a data set made from other clicks: {before[-1] - repeats:,} that "
                f"{path} had are no longer in it, and clicks cannot be taken out. Choose another --out. "
                "To keep them and add the new ones, rename the file."
            )

    @staticmethod
    def _summary(log: dict[str, Any]) -> FileSummary:
        roles, *layout = log["shape"]
        read = log["chosen"], frozenset(log["integer_roles"]), Counter(log["counts"]), log["rows"]
        return FileSummary(locate(log["file"][0]), Shape(frozenset(roles) - {"event"}, *layout), *read)
