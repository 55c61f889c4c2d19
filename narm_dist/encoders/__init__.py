"""The models, one a file."""

from narm_dist.config import ModelConfig
from narm_dist.encoders.encoder import Encoder
from narm_dist.encoders.narm import Narm


def build_encoder(config: ModelConfig) -> Encoder:
    return Narm(config)
