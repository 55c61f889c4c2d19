"""The settings of a run: a preset or file, then `--set` overrides. configs/narm.yaml explains each key."""

import difflib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from narm_dist.combinations import check_combination
from narm_dist.errors import NarmError
from narm_dist.records import Reading
from narm_dist.storage import PathLike, locate

DEFAULT_PRESET = "narm"
PRESETS = Path(__file__).with_name("presets")
MAX_K, MAX_WORKERS = 10_000, 1024
# These change how a run is carried out, and its result by rounding at most, so a run may resume with other values.
FREE_TO_CHANGE = (
    *("train.device", "train.precision", "train.accumulation", "train.zero_stage"),
    *("checkpoint.every_seconds", "checkpoint.keep", "metrics.host", "metrics.port"),
    *("recovery.hang_seconds", "recovery.restarts", "recovery.wait_seconds", "recovery.stop_seconds"),
)
# A stored config takes nothing from a preset, since those change. So each key that came after the first release
# needs an entry here: the value that gives the behaviour from before it.
VALUES_BEFORE_ADDED: dict[str, Any] = {}

Width = Annotated[int, Field(ge=1, le=4096)]
Share = Annotated[float, Field(ge=0, lt=1)]
Size = Annotated[float, Field(gt=0, le=1000)]
Amount = Annotated[float, Field(ge=0)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelConfig(Section):
    encoder: Literal["narm", "gru", "parallel", "hierarchical", "mean"]
    form: Literal["hybrid", "global", "local"]
    decoder: Literal["bilinear", "tied", "fully-connected"]
    item_bias: bool
    embedding: Width
    hidden: Width
    history: Annotated[int, Field(ge=1, le=1024)]
    attention: Literal["raw", "softmax"]
    recency: bool
    direct: bool
    unit_inputs: bool
    repeats: bool
    repeat_bias: Annotated[float, Field(ge=-100, le=100)] | Literal["auto"]
    cosine_scale: Amount
    initial_scale: Annotated[float, Field(gt=0)]
    embedding_dropout: Share
    hidden_dropout: Share
    layers: Annotated[int, Field(ge=1, le=16)]
    subnets: Literal["id", "features", "concatenated", "parallel", "shared", "interaction"]
    feature_width: Width
    user_state: Literal["init", "all"]
    earlier_sessions: Annotated[int, Field(ge=0, le=1024)]
    dwell_seconds: Amount
    most_copies: Annotated[int, Field(ge=1, le=100)]

    @property
    def reading(self) -> Reading:
        return Reading(self.history, self.dwell_seconds, self.most_copies, self.earlier_sessions)

    @property
    def reads_features(self) -> bool:
        return self.subnets != "id"

    @property
    def has_two_subnets(self) -> bool:
        return self.subnets in ("parallel", "shared", "interaction")


class LossConfig(Section):
    kind: Literal["auto", "full", "sampled", "bpr", "top1", "bpr-max", "top1-max", "cosine"]
    negatives: Annotated[int, Field(ge=0, le=1 << 20)] | Literal["auto"]
    popularity_power: Annotated[float, Field(ge=0, le=1)]
    in_batch: bool
    tanh: bool
    score_penalty: Amount
    teacher: Annotated[float, Field(ge=0, le=1)]

    @property
    def is_ranking(self) -> bool:
        return self.kind in ("bpr", "top1", "bpr-max", "top1-max")


class TrainConfig(Section):
    epochs: Annotated[int, Field(ge=1, le=10_000)] | Literal["auto"]
    lead_epochs: Annotated[int, Field(ge=1, le=10_000)] | Literal["auto"]
    patience: Annotated[int, Field(ge=0)]
    catch_up: (
        Annotated[int, Field(ge=0, le=100)] | Annotated[list[Size], Field(max_length=100)] | Literal["auto"]
    )
    catch_up_boost: Annotated[float, Field(ge=0, le=100)]
    batch_size: Annotated[int, Field(ge=1, le=1 << 24)] | Literal["auto"]
    batches: Literal["prefixes", "lanes"]
    click_dropout: Share
    recent: Annotated[float, Field(gt=0, le=1)]
    pretrain: bool
    subnets: Literal["simultaneous", "alternating", "residual", "interleaved"]
    optimizer: Literal["adam", "adagrad"]
    table_sums: Literal["row", "element"]
    adagrad_start: Annotated[float, Field(ge=1e-30, le=1e6)]
    learning_rate: Amount
    table_learning_rate: Amount
    schedule: Literal["constant", "linear"]
    clip: Amount
    device: Literal["auto", "cpu", "cuda"]
    precision: Literal["auto", "fp32", "bf16"]
    accumulation: Annotated[int, Field(ge=1, le=1024)]
    zero_stage: Annotated[int, Field(ge=0, le=2)]

    @property
    def catch_up_sizes(self) -> list[float]:
        """Each pass's targets, in multiples of the validation split's."""
        assert self.catch_up != "auto"
        return [1.0] * self.catch_up if isinstance(self.catch_up, int) else self.catch_up


class BaselineConfig(Section):
    kind: Literal["none", "pop", "s-pop", "item-knn", "session-knn"]
    history: Annotated[int, Field(ge=1, le=1024)]
    most_clicks: Annotated[int, Field(ge=1, le=1 << 30)]
    shrinkage: Amount
    sample: Annotated[int, Field(ge=1, le=1 << 20)]
    neighbours: Annotated[int, Field(ge=1, le=1 << 20)]
    decay: Annotated[float, Field(gt=0, le=1)]
    sharpness: Annotated[float, Field(ge=0, le=16)]


class HybridConfig(Section):
    form: Literal["none", "weighted", "switching", "cascading"]
    weight: Annotated[float, Field(ge=0, le=1)] | Literal["auto"]


class WarmConfig(Section):
    replay: Amount
    retire_days: Annotated[float, Field(ge=0, le=100_000)]


class CheckpointConfig(Section):
    every_seconds: Amount
    keep: Annotated[int, Field(ge=1)]


class EvaluationConfig(Section):
    cutoffs: Annotated[list[Annotated[int, Field(ge=1, le=MAX_K)]], Field(min_length=1)]
    every_epochs: Annotated[int, Field(ge=1)]
    validation_cases: Annotated[int, Field(ge=1)] | Literal["auto"]
    best_by: Literal["ndcg", "recall", "mrr"]


class RecoveryConfig(Section):
    hang_seconds: Annotated[float, Field(ge=1)]
    restarts: Annotated[int, Field(ge=0)]
    wait_seconds: Amount | Literal["auto"]
    stop_seconds: Annotated[float, Field(ge=0, le=86_400)]


class MetricsConfig(Section):
    host: Annotated[str, Field(min_length=1)]
    port: Annotated[int, Field(ge=1, le=65535)] | Literal["auto", "none"]


class Config(Section):
    seed: Annotated[int, Field(ge=0, lt=1 << 63)]
    model: ModelConfig
    loss: LossConfig
    train: TrainConfig
    baseline: BaselineConfig
    hybrid: HybridConfig
    warm: WarmConfig
    checkpoint: CheckpointConfig
    evaluation: EvaluationConfig
    recovery: RecoveryConfig
    metrics: MetricsConfig

    @property
    def has_network(self) -> bool:
        return self.baseline.kind == "none" or self.hybrid.form != "none"

    @property
    def learns_through(self) -> Literal["train", "validation"]:
        """The last split that the finished model has learnt from."""
        return "validation" if self.train.catch_up else "train"

    def flat(self) -> dict[str, Any]:
        return _flatten(self.model_dump())

    def changed(self, settings: Mapping[str, Any]) -> "Config":
        return _validate(self.flat() | _flatten(settings))


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def load_config(source: PathLike = DEFAULT_PRESET, settings: Mapping[str, Any] | None = None) -> Config:
    """`source` is a preset's name or a YAML file; `settings` has dotted keys, such as `train.epochs`."""
    return _validate(_read(source) | _flatten(settings or {}))


def stored_config(settings: Mapping[str, Any], path: PathLike) -> Config:
    """As a model or a run has it, in the file at `path`."""
    flat = VALUES_BEFORE_ADDED | _flatten(settings)
    if missing := [key for key in default_settings() if key not in flat]:
        raise NarmError(f"{path} is damaged: it lacks the setting {missing[0]}.")
    return _validate(flat)


@cache
def default_settings() -> Mapping[str, Any]:
    return _read(DEFAULT_PRESET)


def parse_setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise NarmError(f"--set takes KEY=VALUE, such as train.epochs=3, but got {text!r}.")
    return key.strip(), _parse_yaml(value, f"--set {key}")


def _read(source: PathLike) -> dict[str, Any]:
    path = PRESETS / f"{source}.yaml" if source in preset_names() else locate(source)
    if not path.is_file():
        raise NarmError(f"{source} is neither a file nor a preset. The presets: {', '.join(preset_names())}.")
    document = _parse_yaml(path.read_bytes(), str(path)) or {}
    if not isinstance(document, dict):
        raise NarmError(f"{path} must hold keys and values, such as `train: {{epochs: 3}}`.")
    if source == DEFAULT_PRESET:
        return _flatten(document)
    parent = document.pop("extends", DEFAULT_PRESET)
    if parent not in preset_names():
        raise NarmError(f"{path} extends {parent!r}, which is not one of: {', '.join(preset_names())}.")
    return _read(parent) | _flatten(document)


def _parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise NarmError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def _flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in nested.items():
        name = f"{prefix}{key}"
        flat.update(_flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value})
    return flat


def _validate(flat: Mapping[str, Any]) -> Config:
    keys = list(default_settings())
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        if key not in keys:
            guesses = difflib.get_close_matches(key, keys, n=1, cutoff=0.6)
            hint = f"Did you mean {guesses[0]}?" if guesses else f"The keys: {', '.join(keys)}."
            raise NarmError(f"Unknown config key {key!r}. {hint}")
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        config = Config.model_validate(nested)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"][:2]))
        raise NarmError(f"{key} cannot be {first['input']!r}. {first['msg']}.") from None
    check_combination(config)
    return config
