"""The models, one a file."""

from collections.abc import Callable

from narm_dist.config import Config, ModelConfig
from narm_dist.encoders.encoder import Encoder
from narm_dist.encoders.gru import Gru4Rec
from narm_dist.encoders.hierarchical import HierarchicalGru
from narm_dist.encoders.mean import MeanOfClicks
from narm_dist.encoders.narm import Narm
from narm_dist.encoders.parallel import ParallelRnn
from narm_dist.encoders.tutored import Tutored

ENCODERS: dict[str, Callable[[ModelConfig], Encoder]] = {
    "narm": Narm,
    "gru": Gru4Rec,
    "parallel": ParallelRnn,
    "hierarchical": HierarchicalGru,
    "mean": MeanOfClicks,
}


def build_encoder(config: ModelConfig) -> Encoder:
    return ENCODERS[config.encoder](config)


def build_for_training(config: Config) -> Encoder:
    """With its teacher, if it has one."""
    encoder = build_encoder(config.model)
    if not config.loss.teacher:
        return encoder
    return Tutored(encoder, build_encoder(config.model.model_copy(update={"repeats": False})))
