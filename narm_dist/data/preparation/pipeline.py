"""The steps from log files to a filled folder."""

import hashlib
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from upath import UPath

from narm_dist.data.dataset import FORMAT, VOCABULARY
from narm_dist.data.logs.files import LogFile
from narm_dist.data.logs.times import DAY
from narm_dist.data.options import LAST_SESSION, PrepareOptions
from narm_dist.data.preparation import report, stages
from narm_dist.data.preparation.buckets import Log, scan_logs
from narm_dist.data.preparation.catalogue import Catalogue
from narm_dist.data.preparation.cuts import ALWAYS, NEVER, Timeline
from narm_dist.data.preparation.features import Features
from narm_dist.data.preparation.last_sessions import choose_sides
from narm_dist.data.preparation.stages import SPLITS, Bucket, Sessionised
from narm_dist.data.preparation.store import plan_files, store
from narm_dist.data.preparation.vocabulary import number_items, write_vocabulary
from narm_dist.data.preparation.workspace import MapBuckets, Workspace, run
from narm_dist.errors import NarmError


class Inputs(NamedTuple):
    log: list[LogFile]
    test: list[LogFile]
    items: list[LogFile]  # at most one
    skipped: list[str]


class Division(NamedTuple):
    targets: dict[str, list[int]]  # by split, then by bucket
    dropped: Counter[str]
    cut_in_two: int


def build(
    inputs: Inputs, options: PrepareOptions, folder: UPath, space: Workspace, map_buckets: MapBuckets
) -> dict[str, Any]:
    """Writes everything but the manifest, which it returns."""
    with tempfile.TemporaryDirectory(dir=space.local) as local:
        features = None
        for file in inputs.items:
            with space.database() as (db, scratch):
                features = Features(db, file.path, options.item, scratch, Path(local) / "features")

        logs = scan_logs(space, [files for files in (inputs.log, inputs.test) if files], options, map_buckets)
        buckets, own = _buckets(logs, options)
        grouped: list[Sessionised] = run(map_buckets, stages.sessionise, buckets, space)
        space.discard("spill", sum(len(log.spills) for log in logs))
        lengths = sum((bucket.lengths for bucket in grouped), Counter[int]())
        _check_sessions(logs[0], grouped[:own])
        catalogue = Catalogue.sized(space, [bucket.items for bucket in grouped])
        division = _divide(catalogue, logs[0], buckets, grouped[:own], options, map_buckets)

        shard_sizes = run(map_buckets, catalogue.merge, range(catalogue.shards))
        with space.database() as (db, scratch):
            number_items(db, scratch, catalogue, shard_sizes)
            vocabulary = write_vocabulary(db, folder / VOCABULARY, logs[0].has_integer("item"))
            described = features.store(db, folder) if features else None

    run(map_buckets, catalogue.collect, range(len(buckets)), "rows")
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
            "read_as": report.chosen_columns(logs),
            "skipped_files": inputs.skipped,
            "time_range": report.time_range([time for log in logs for time in log.time_range or ()]),
            "session_lengths": report.session_lengths(lengths),
            "sessions_cut_in_two": division.cut_in_two,
        },
        "has_times": "time" in logs[0].shape.roles,
        "has_users": "user" in logs[0].shape.roles,
        "features": described,
        "splits": splits,
    }


def _buckets(logs: list[Log], options: PrepareOptions) -> tuple[list[Bucket], int]:
    """The log's buckets, then those of the given test files, and how many are the log's."""
    buckets: list[Bucket] = []
    for log in logs:
        if not log.counts["kept"]:
            events = (
                f" of type {', '.join(options.keep_event)}. Check --keep-event" if options.keep_event else ""
            )
            raise NarmError(f"{log.files[0].path} holds no clicks{events or '. Export it again'}.")
        by_time = len(set(log.time_range or ())) > 1
        first = len(buckets)
        buckets += [Bucket(first + n, pieces, log.shape, by_time) for n, pieces in enumerate(log.buckets())]
    return buckets, first if len(logs) > 1 else len(buckets)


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
    if options.test:
        return NEVER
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
    catalogue: Catalogue,
    log: Log,
    buckets: list[Bucket],
    grouped: list[Sessionised],
    options: PrepareOptions,
    map_buckets: MapBuckets,
) -> Division:
    """`grouped` covers the log's own buckets. The rest are given test sessions, and are test whole."""
    space, by_time = catalogue.space, buckets[0].by_time
    if options.protocol == LAST_SESSION:
        buckets = _by_user(space, log, buckets)
    else:
        cut = _test_cut(log, Timeline.merge([bucket.targets for bucket in grouped]), by_time, options)
        buckets = [b._replace(test_cut=cut if b.number < len(grouped) else ALWAYS) for b in buckets]
    training = run(map_buckets, stages.cut_off_test, buckets, space)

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
