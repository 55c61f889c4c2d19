"""The steps from log files to a filled folder."""

import hashlib
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from upath import UPath

from narm_dist.data.dataset import FORMAT, VOCABULARY
from narm_dist.data.logs.files import LogFile
from narm_dist.data.logs.times import DAY
from narm_dist.data.options import LAST_SESSION, PrepareOptions
from narm_dist.data.preparation import report, stages
from narm_dist.data.preparation.archive import Archive, Intake
from narm_dist.data.preparation.buckets import Log, scan_logs
from narm_dist.data.preparation.catalogue import Catalogue
from narm_dist.data.preparation.copies import ADDED_BEFORE, Copies
from narm_dist.data.preparation.cuts import ALWAYS, Timeline
from narm_dist.data.preparation.features import Features
from narm_dist.data.preparation.last_sessions import choose_sides
from narm_dist.data.preparation.stages import (
    SPLITS,
    TEST,
    Bucket,
    Sessionised,
    SessionRules,
    are_gaps_too_costly,
)
from narm_dist.data.preparation.store import plan_files, store
from narm_dist.data.preparation.vocabulary import number_items, write_vocabulary
from narm_dist.data.preparation.workspace import MapBuckets, Workspace, run
from narm_dist.errors import NarmError


class Inputs(NamedTuple):
    log: list[LogFile]
    test: list[LogFile]
    items: list[LogFile]  # at most one
    skipped: list[str]
    only_if_new: bool = False  # stop if the logs add no click to the archive


class Grouping(NamedTuple):
    """Logs whose clicks have become sessions."""

    logs: list[Log]
    buckets: list[Bucket]
    grouped: list[Sessionised]

    def own[Value](self, by_bucket: Sequence[Value]) -> list[Value]:
        """Those of the first log's buckets. It alone is split; the others each belong to one side."""
        return [value for value, bucket in zip(by_bucket, self.buckets, strict=True) if bucket.side is None]

    def copies(self, side: int | None) -> Copies:
        found = (
            done.copies
            for done, bucket in zip(self.grouped, self.buckets, strict=True)
            if bucket.side == side
        )
        return reduce(Copies.plus, found, Copies.none())

    @property
    def has_whole_histories(self) -> bool:
        """In place of the sessions that idle gaps would have given."""
        return self.buckets[0].rules.gap_minutes != self.logs[0].shape.gap_minutes


class Division(NamedTuple):
    targets: dict[str, list[int]]  # by split, then by bucket
    dropped: Counter[str]
    cut_in_two: int


def build(
    inputs: Inputs,
    options: PrepareOptions,
    folder: UPath,
    space: Workspace,
    map_buckets: MapBuckets,
    archive: Archive | None,
) -> dict[str, Any] | None:
    """Writes everything but the manifest, which it returns. The clicks join the archive, if they can."""
    with tempfile.TemporaryDirectory(dir=space.local) as local:
        features = None
        for file in inputs.items:
            with space.database() as (db, scratch):
                features = Features.read(db, file, options, scratch, Path(local) / "features")

        new, *test = scan_logs(space, [inputs.log, *filter(None, [inputs.test])], options, map_buckets)
        for given in (new, *test):
            _check_rows(given)
        if not (archive and archive.logs):  # one day may well lack a type
            _check_event_types([new, *test], options)
        log, intake, record = new, None, None
        if archive and not test and (archive.record or new.shape.tells_clicks_apart):
            log, intake = archive.joined(new, space, map_buckets)
        sides = dict(zip((None, TEST), (log, *test), strict=False))
        archived_files = len(log.every_file) - len(new.every_file)
        grouping = group_clicks(sides, options, space, map_buckets, intake, archived_files)
        for side, given in zip(sides, (new, *test), strict=True):
            for number, count in grouping.copies(side).of_any_click.items():
                given.every_file[number].counts.update({"kept": -count, ADDED_BEFORE: count})
        if archive and intake:
            record = archive.next_record(new, inputs.log, grouping.copies(None))
            if inputs.only_if_new and not record["added_clicks"]:
                return None
        manifest = split_and_store(grouping, options, features, folder, space, map_buckets)
    manifest["report"]["skipped_files"] = inputs.skipped
    return manifest | {"archive": record}


def _check_rows(log: Log) -> None:
    for file in log.files:
        if file.rows_stay_apart:
            raise NarmError(
                f"{file.path} has a row for each prefix of a session in {file.chosen['item']!r}, so its clicks would "
                "count many times over. Keep each session's longest row. Training makes the prefixes itself."
            )


def _check_event_types(logs: list[Log], options: PrepareOptions) -> None:
    found = {name for log in logs for file in log.files for name in file.event_types}
    for wanted in options.keep_event:
        if found and wanted.strip().lower() not in found:
            raise NarmError(
                f"{logs[0].files[0].path} holds no clicks of type {wanted}. Its types include "
                f"{', '.join(map(repr, sorted(found)[:20]))}. Check --keep-event."
            )


def group_clicks(
    logs: Mapping[int | None, Log],
    options: PrepareOptions,
    space: Workspace,
    map_buckets: MapBuckets,
    intake: Intake | None = None,
    archived_files: int = 0,
) -> Grouping:
    """`logs` has the one to split first, under None, and any others under the number of their split."""
    buckets: list[Bucket] = []
    for side, log in logs.items():
        if not log.counts["kept"]:
            raise _no_clicks(log, options)
        by_time, rules = len(set(log.time_range or ())) > 1, SessionRules.of(log, options, archived_files)
        numbered = enumerate(log.buckets(), len(buckets))
        buckets += [Bucket(n, pieces, rules, by_time, side) for n, pieces in numbered]
    grouping = Grouping(
        list(logs.values()), buckets, run(map_buckets, stages.sessionise, buckets, space, intake)
    )
    own = grouping.own(grouping.grouped)
    left, lost = sum(done.targets.total for done in own), sum(done.targets_lost_at_gaps for done in own)
    if are_gaps_too_costly(options, left, lost):
        whole = [bucket._replace(rules=bucket.rules._replace(gap_minutes=None)) for bucket in buckets]
        grouping = Grouping(grouping.logs, whole, run(map_buckets, stages.sessionise, whole, space, None))
    space.discard("spill", sum(len(log.spills) for log in logs.values()))
    return grouping


def _no_clicks(log: Log, options: PrepareOptions) -> NarmError:
    cure = ". Export it again"
    if options.keep_event:
        cure = f" of type {', '.join(options.keep_event)}. Check --keep-event"
    elif log.counts["only_shown"]:
        cure = ", only lists that were shown. To count those, name their type with --keep-event"
    return NarmError(f"{log.files[0].path} holds no clicks{cure}.")


def split_and_store(
    grouping: Grouping,
    options: PrepareOptions,
    features: Features | None,
    folder: UPath,
    space: Workspace,
    map_buckets: MapBuckets,
    carried: pa.Table | None = None,
) -> dict[str, Any]:
    """`carried` has catalogue entries from elsewhere. They count as one more bucket, which gets its `rows` too."""
    logs, buckets, grouped = grouping
    lengths = sum((bucket.lengths for bucket in grouped), Counter[int]())
    _check_sessions(logs[0], grouping.own(grouped))
    sizes = [bucket.items for bucket in grouped]
    catalogue = Catalogue.sized(space, sizes if carried is None else [*sizes, len(carried)])
    if carried is not None:
        catalogue.submit(len(buckets), carried)
    division = _divide(catalogue, grouping, options, map_buckets)

    has_times = "time" in logs[0].shape.roles
    shard_sizes = run(map_buckets, catalogue.merge, range(catalogue.shards))
    with space.database() as (db, scratch):
        number_items(db, scratch, catalogue, shard_sizes)
        vocabulary = write_vocabulary(db, folder / VOCABULARY, logs[0].has_integer("item"), has_times)
        described = features.store(db, folder) if features else None

    run(map_buckets, catalogue.collect, range(catalogue.buckets), "rows")
    plans = [plan for split in SPLITS for plan in plan_files(split, division.targets[split])]
    stored = list(zip(plans, run(map_buckets, store, plans, space, folder), strict=True))
    parts = [vocabulary.fingerprint, described.pop("fingerprint") if described else ""]
    parts += [f"{plan.name} {written.fingerprint}" for plan, written in stored]

    splits = {}
    for split in SPLITS:
        files = {plan.name: written for plan, written in stored if plan.split == split}
        splits[split] = {
            "known_items": vocabulary.known_items[split],
            "sessions": sum(written.sessions for written in files.values()),
            "time_range": report.time_range([time for written in files.values() for time in written.times]),
            "files": [{"path": name, "targets": written.targets} for name, written in files.items()],
        }
    counts = sum((log.counts for log in logs), Counter[str]())
    rows, clicks = counts.total(), counts.pop("kept")
    return {
        "format": FORMAT,
        "fingerprint": hashlib.sha256("\n".join(parts).encode()).hexdigest(),
        "clicks": clicks,
        "sessions": lengths.total(),
        "items": sum(shard_sizes),
        "dropped": dict(counts + Counter(one_click_session=lengths[1]) + division.dropped),
        "report": {
            "rows": rows,
            "read_as": report.chosen_columns(logs, grouping.has_whole_histories),
            "time_range": report.time_range([time for log in logs for time in log.time_range or ()]),
            "session_lengths": report.session_lengths(lengths),
            "sessions_cut_in_two": division.cut_in_two,
        },
        "has_times": has_times,
        "has_users": "user" in logs[0].shape.roles,
        "features": described,
        "splits": splits,
    }


def _check_sessions(log: Log, grouped: list[Sessionised]) -> None:
    file, chosen = log.files[0].path, log.files[0].chosen
    with_targets = sum(bucket.lengths.total() - bucket.lengths[1] for bucket in grouped)
    if not with_targets:
        raise NarmError(
            f"{file} gives nothing to train on: no session has two clicks (sessions: {chosen['session']}). "
            "Name the right column with --session, or raise --gap-minutes."
        )
    if 2 * sum(bucket.shared_sessions for bucket in grouped) > with_targets:
        raise NarmError(
            f"{file}: most sessions in {chosen['session']!r} hold clicks of several users. If each user's "
            f"sessions are numbered afresh, use --session {chosen['user']}+{chosen['session']}. "
            "Otherwise use --user none."
        )


def _test_cut(log: Log, targets: Timeline, by_time: bool, options: PrepareOptions) -> int:
    if options.test_days is None:
        return targets.hold_out(options.test_share, by_time)
    if not by_time:
        raise NarmError(f"{log.files[0].path} has no times to find the last days by. Use --test-share.")
    return targets.last(round(options.test_days * DAY))


def _by_user(space: Workspace, log: Log, buckets: list[Bucket]) -> list[Bucket]:
    needs = f"--protocol {LAST_SESSION} tests on each user's last session, but {log.files[0].path} has"
    for role, present in (("user", "user" in log.shape.roles), ("time", buckets[0].by_time)):
        if not present:
            raise NarmError(f"{needs} no {role}s to tell it by. Name their column with --{role}.")
    if not choose_sides(space, len(buckets)):
        raise NarmError(f"{needs} no user with two sessions of two or more clicks. Choose another split.")
    return [bucket._replace(by_user=True) for bucket in buckets]


def _divide(
    catalogue: Catalogue, grouping: Grouping, options: PrepareOptions, map_buckets: MapBuckets
) -> Division:
    (log, *_), buckets, grouped = grouping
    space, by_time = catalogue.space, buckets[0].by_time
    if options.protocol == LAST_SESSION:
        buckets = _by_user(space, log, buckets)
    elif not any(bucket.side == TEST for bucket in buckets):
        cut = _test_cut(log, Timeline.merge([b.targets for b in grouping.own(grouped)]), by_time, options)
        buckets = [bucket._replace(test_cut=cut) for bucket in buckets]
    training = grouping.own(run(map_buckets, stages.cut_off_test, buckets, space))

    sessions = Timeline.merge([bucket.sessions for bucket in training])
    if not sessions.total:
        raise NarmError(
            f"The last {options.test_days:g} days are all of {log.files[0].path}. Lower --test-days."
        )
    oldest = sessions.nearest(options.newest * sessions.total) if options.newest else ALWAYS
    targets = Timeline.merge([bucket.targets for bucket in training]).since(oldest)
    validation_cut = targets.hold_out(options.validation_share, by_time)

    least_clicks = options.min_item_clicks or 1
    if least_clicks > 1:
        run(map_buckets, stages.count_training_clicks, buckets, space, catalogue)
        run(map_buckets, stages.mark_frequent_items, range(catalogue.shards), catalogue, least_clicks)
        run(map_buckets, catalogue.collect, range(len(buckets)), "frequent")
    divided = run(
        map_buckets, stages.divide, buckets, space, catalogue, oldest, validation_cut, least_clicks > 1
    )
    space.discard("sessions", len(buckets))
    by_split = {split: [bucket.targets[split] for bucket in divided] for split in SPLITS}
    if not sum(by_split["train"]):
        raise NarmError(
            f"The filters leave nothing of {log.files[0].path} to train on. Lower --min-item-clicks."
        )
    dropped = sum((bucket.dropped for bucket in divided), Counter[str]())
    return Division(by_split, dropped, sum(bucket.cut_in_two for bucket in training))
