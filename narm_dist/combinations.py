"""Settings that make no sense together, or with the data at hand."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from narm_dist.data.dataset import Dataset
from narm_dist.errors import NarmError

if TYPE_CHECKING:
    from narm_dist.config import Config

PRESET_OF = {
    "narm": "narm",
    "gru": "gru4rec",
    "parallel": "parallel-rnn",
    "hierarchical": "hgru4rec",
    "mean": "bpr-mf",
}
# The encoders that have a use for a key of `model`, and the value that it must keep under the others.
OWNERS = {
    "form": (["narm"], "hybrid"),
    "attention": (["narm"], "softmax"),
    "recency": (["narm"], False),
    "direct": (["narm"], False),
    "repeats": (["narm"], False),
    "layers": (["gru", "parallel"], 1),
    "subnets": (["parallel"], "id"),
    "user_state": (["hierarchical"], "init"),
    "earlier_sessions": (["hierarchical"], 0),
}


def check_combination(config: "Config") -> None:
    for rules in (_model_faults, _loss_faults, _training_faults):
        for fault in rules(config):
            raise NarmError(fault)


def check_data(config: "Config", dataset: Dataset) -> None:
    model, has = config.model, dataset.manifest.get
    needs = [
        (
            model.earlier_sessions and not has("has_users"),
            "The hierarchical encoder",
            "users",
            "--user COLUMN",
        ),
        (
            model.earlier_sessions and not has("has_times"),
            "The hierarchical encoder",
            "times",
            "--time COLUMN",
        ),
        (model.dwell_seconds and not has("has_times"), "model.dwell_seconds", "times", "--time COLUMN"),
        (
            model.reads_features and not has("features"),
            f"model.subnets={model.subnets}",
            "features",
            "--items FILE",
        ),
    ]
    for lacking, who, what, flag in needs:
        if lacking:
            raise NarmError(
                f"{who} needs {what}, and {dataset.folder} has none. Prepare the log with {flag}."
            )


def _model_faults(config: "Config") -> Iterator[str]:
    model = config.model
    for key, (encoders, unused) in OWNERS.items():
        if model.encoder not in encoders and (value := getattr(model, key)) != unused:
            yield (
                f"model.{key} is {value}, but the {model.encoder} encoder has no such part. Start from "
                f"--config {PRESET_OF[model.encoder]} for this encoder, or {PRESET_OF[encoders[0]]} for that key."
            )
    if model.encoder == "hierarchical" and not model.earlier_sessions:
        yield "The hierarchical encoder needs model.earlier_sessions of 1 or more."
    if model.encoder == "parallel" and model.decoder != "fully-connected":
        yield "Each subnet has output weights of its own, so the parallel encoder needs model.decoder=fully-connected."
    if model.decoder == "tied" and model.encoder != "mean":
        state = model.hidden * (2 if model.encoder == "narm" and model.form == "hybrid" else 1)
        if state != model.embedding:
            yield (
                f"The tied decoder needs model.embedding to be as wide as the state, {state}, not {model.embedding}. "
                "Set that, or model.decoder=bilinear."
            )
    if config.hybrid.form != "none" and config.baseline.kind == "none":
        yield "hybrid.form needs a baseline to mix in. Set baseline.kind too, or use --config hybrid."
    if config.baseline.kind != "none" and (model.earlier_sessions or model.reads_features):
        yield f"{config.baseline.kind} reads neither users nor features, so it cannot join this encoder."
    if not config.has_network and (model.dwell_seconds or config.train.recent < 1):
        yield f"model.dwell_seconds and train.recent are for networks, and {config.baseline.kind} has none."


def _loss_faults(config: "Config") -> Iterator[str]:
    model, loss = config.model, config.loss
    if loss.negatives == 0 and not loss.in_batch and loss.kind != "full":
        yield "There would be no negatives. Raise loss.negatives, or set loss.in_batch=true."
    if loss.teacher and loss.kind not in ("auto", "sampled"):
        yield "The teacher gives chances for a sample of items, so loss.teacher needs loss.kind=sampled."
    if loss.teacher and (model.encoder not in ("narm", "gru") or config.train.batches == "lanes"):
        yield (
            "The teacher reads the rest of a session backwards, so loss.teacher needs the narm or gru encoder, "
            "and train.batches=prefixes."
        )
    if loss.kind == "cosine" and (
        not model.cosine_scale or model.item_bias or model.decoder == "fully-connected"
    ):
        yield (
            "loss.kind=cosine predicts an item's embedding, and items must be ranked by that cosine alone. "
            "Set model.cosine_scale=12, model.decoder=bilinear and model.item_bias=false."
        )


def _training_faults(config: "Config") -> Iterator[str]:
    model, train = config.model, config.train
    if train.batches == "lanes" and model.encoder in ("narm", "mean"):
        yield "This encoder looks back at every click, which lanes do not keep. Set train.batches=prefixes."
    if train.batches == "prefixes" and model.encoder == "hierarchical":
        yield "The hierarchical encoder learns by carrying each user's state along. Set train.batches=lanes."
    if train.batches == "lanes" and train.click_dropout:
        yield "A lane reads a click at every step, so train.click_dropout needs train.batches=prefixes."
    if train.subnets != "simultaneous" and not model.has_two_subnets:
        yield (
            f"train.subnets={train.subnets} needs two subnets. Set train.subnets=simultaneous, or use --config "
            "parallel-rnn with model.subnets parallel, shared or interaction."
        )
    if isinstance(train.catch_up, list) and 0 < max(train.catch_up, default=0) < 1:
        yield "train.catch_up needs a pass of size 1 or more, or some of the model's items would never be learnt."
    if train.pretrain and train.recent == 1:
        yield "train.pretrain comes before fine-tuning on recent sessions. Set train.recent below 1, or it to false."
