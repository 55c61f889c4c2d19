"""`narm train --from`: the settings that a run takes over from a model, and the data that it goes on with."""

from collections.abc import Mapping
from typing import Any

from upath import UPath

from narm_dist.config import FREE_TO_CHANGE, Config, default_settings, load_config
from narm_dist.data.dataset import Dataset
from narm_dist.data.feature_salts import earlier_salts
from narm_dist.data.item_features import ItemFeatures
from narm_dist.data.options import PrepareOptions
from narm_dist.data.preparation.continuation import Parent, prepare_continuation
from narm_dist.errors import NarmError
from narm_dist.evaluation.assembly import UNTUNED
from narm_dist.events import Report, note
from narm_dist.runtime.run_folder import RunFolder
from narm_dist.serving.published import Published
from narm_dist.serving.saved_model import SavedModel
from narm_dist.storage import PathLike, locate, remove

EPOCHS = 2  # what `auto` becomes
WIDEST_CATCH_UP = 8  # of the sizes taken over. A wider pass would be nearly another epoch
FREE_IN_MODEL = ("embedding_dropout", "hidden_dropout", "repeat_bias", "initial_scale")
# The stages that lead up to a model are over.
ONE_STAGE = {"train.pretrain": False, "train.recent": 1, "loss.teacher": 0}
SET_BY_WARM_START = (*ONE_STAGE, "train.subnets")


def settings_of(model: SavedModel) -> Config:
    """For a run on other data. What `auto` chose for the old data is chosen anew."""
    again = {*model.manifest.get("automatic", ()), "train.epochs", "train.lead_epochs"} - set(UNTUNED)
    return model.config.changed(
        dict.fromkeys(again, "auto") | {key: default_settings()[key] for key in FREE_TO_CHANGE}
    )


def can_start_from(model: SavedModel, config: Config) -> bool:
    are_networks = model.config.baseline.kind == config.baseline.kind == "none"
    return are_networks and not _changed_model_keys(model.config, config)


def _changed_model_keys(earlier: Config, config: Config) -> list[str]:
    return [
        key
        for key, value in config.model
        if key not in FREE_IN_MODEL and value != getattr(earlier.model, key)
    ]


def warm_config(parent: SavedModel, source: PathLike | None, settings: Mapping[str, Any] | None) -> Config:
    """Without a preset or file, the model's own."""
    earlier = parent.config
    if earlier.baseline.kind != "none":
        raise NarmError(
            f"--from continues a network alone, and {parent.folder} has an index of sessions, which is quick to "
            "build anew. Leave out --from."
        )
    config = load_config(source) if source else settings_of(parent)
    if not source and isinstance(sizes := earlier.train.catch_up, list):
        config = config.changed(
            {"train.catch_up": [size for size in sizes if size <= WIDEST_CATCH_UP] or sizes}
        )
    in_turns = {"train.subnets": "interleaved"} if earlier.train.subnets != "simultaneous" else {}
    config = config.changed(ONE_STAGE | in_turns).changed(settings or {})
    for key in _changed_model_keys(earlier, config):
        raise NarmError(
            f"model.{key} is {getattr(earlier.model, key)} in {parent.folder}, and cannot become "
            f"{getattr(config.model, key)}. Keep that, or leave out --from."
        )
    if config.loss.teacher or config.baseline.kind != "none":
        raise NarmError("--from cannot add a teacher or a baseline to a model. Leave out --from.")
    return config.changed({"train.epochs": EPOCHS} if config.train.epochs == "auto" else {})


def recent_data(
    run: RunFolder, dataset: Dataset, model: PathLike, parent: SavedModel, config: Config, report: Report
) -> Dataset:
    """A published folder may have moved on since the run began, even to the run's own model."""
    named = str(locate(model))
    if run.is_claimed:
        start = Dataset.open(run.recent).manifest["start"] if run.recent.exists() else {}
        if start.get("digest") != parent.digest and not (
            start.get("named") == named and Published.find(model)
        ):
            raise run.taken(f"it did not start from {named}")
        if start["data"] != dataset.fingerprint:
            raise run.taken(f"it has other data (fingerprint {start['data']}, not {dataset.fingerprint})")
        return Dataset.open(run.recent)
    remove(run.recent)
    recent = continuation(dataset, parent, config, run.recent, named=named)
    summary = "{new_targets:,} new targets. Items: {kept_items:,} kept, {new_items:,} new, {retired_items:,} retired."
    report(note(f"Going on from {parent.folder}. {summary.format(**recent.manifest['start'])}"))
    if "optimizer" not in parent.manifest:
        report(note("That model was saved without its optimizers' state, so they start afresh."))
    return recent


def continuation(
    dataset: Dataset,
    parent: SavedModel,
    config: Config,
    out: UPath,
    split: PrepareOptions | None = None,
    named: str = "",
) -> Dataset:
    """Its manifest pins the model's files by their checksums, and `training.inheritance` reads them."""
    entries = {
        key: parent.manifest[key] for key in ("encoder", "optimizer", "table") if key in parent.manifest
    }
    described = {"model": str(parent.folder), "named": named, "digest": parent.digest} | entries
    if config.model.reads_features:
        features = ItemFeatures(dataset, config.model.feature_width)
        described["feature_salts"] = earlier_salts(features, *parent.some_features())
    return prepare_continuation(
        dataset, Parent(parent.items(), parent.learnt(), described), config.warm, out, split
    )
