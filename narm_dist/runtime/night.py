"""Chooses the run that a night's data and settings call for, and what that run starts from."""

from collections.abc import Mapping
from itertools import count
from pathlib import PurePath
from typing import Any, NamedTuple

from upath import UPath

from narm_dist.config import FREE_TO_CHANGE, Config, load_config
from narm_dist.data.dataset import Dataset
from narm_dist.events import Report, note
from narm_dist.runtime.run_folder import RunFolder
from narm_dist.runtime.warm_start import SET_BY_WARM_START, can_start_from, settings_of
from narm_dist.serving.published import Published
from narm_dist.serving.saved_model import SavedModel

Settings = Mapping[str, Any]


class Night(NamedTuple):
    """With the arguments of `narm_dist.train`."""

    run: RunFolder
    is_trained: bool
    config: str | None
    settings: Settings
    start_from: UPath | None


def plan_night(
    dataset: Dataset, runs: UPath, live: UPath, config: str | None, settings: Settings, report: Report
) -> Night:
    """Runs are named after their data, so a second attempt resumes the first. Other settings get a run of their own."""
    stem = f"{(dataset.manifest['archive'] or {}).get('edition', 1):05}-{dataset.fingerprint[:8]}"
    folders = (RunFolder(runs / (stem if number == 1 else f"{stem}-{number}")) for number in count(1))
    earlier = []
    while (run := next(folders)).is_claimed:
        earlier.append(run)
    for begun in reversed(earlier):
        if _has_settings(begun, stored := begun.config(), config, settings):
            start_from = live if begun.recent.exists() else None
            return Night(begun, bool(begun.metrics(stored)), None, stored.flat() | dict(settings), start_from)

    if (model := SavedModel.find(live)) is None:
        return Night(run, False, config, settings, None)
    asked = (load_config(config) if config else settings_of(model)).changed(settings)
    published = Published.find(live)
    assert published
    if PurePath(published.versions[-1]["run"]).name in (begun.path.name for begun in earlier):
        report(
            note("The live model was trained on these clicks with other settings, so this run starts afresh.")
        )
    elif can_start_from(model, asked):
        return Night(run, False, config, settings, live)
    elif model.config.baseline.kind == "none":
        report(note("These settings make another model than the live one, so this run starts afresh."))
    return Night(run, False, None, asked.flat(), None)


def _has_settings(run: RunFolder, stored: Config, config: str | None, settings: Settings) -> bool:
    asked = (load_config(config) if config else stored).changed(settings).flat()
    ignored = set(FREE_TO_CHANGE)
    # A run stores what `auto` chose for these two.
    ignored |= {key for key in ("train.epochs", "train.catch_up") if asked[key] == "auto"}
    if run.recent.exists():
        ignored |= set(SET_BY_WARM_START) - set(settings)
    return all(value == asked[key] for key, value in stored.flat().items() if key not in ignored)
