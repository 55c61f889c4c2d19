"""The model under training, and one step of learning."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

from narm_dist.config import Config
from narm_dist.data.popularity import Popularity
from narm_dist.encoders import build_encoder
from narm_dist.objectives.objective import Objective
from narm_dist.objectives.repeats import repeat_loss
from narm_dist.objectives.softmax import FullSoftmax, SampledSoftmax
from narm_dist.parallel.group import Group
from narm_dist.parallel.row_adagrad import RowAdagrad
from narm_dist.parallel.table import Table
from narm_dist.records import Batch
from narm_dist.training.engine import Engine, TorchEngine

MakeEngine = Callable[[nn.Module, Optimizer], Engine]


class Learner:
    def __init__(
        self,
        config: Config,
        popularity: Popularity,
        group: Group,
        make_engine: MakeEngine = TorchEngine,
        weights: dict[str, Tensor] | None = None,
    ) -> None:
        """`config` has no `auto` left in it. Given a checkpoint's `weights`, the table is left for it to fill."""
        self.config, self.seed, self.group, device = config.train, config.seed, group, group.device
        dtype = torch.bfloat16 if config.train.precision == "bf16" else torch.float32

        torch.default_generator.manual_seed(config.seed)
        self.encoder = build_encoder(config.model).to(device)
        self.encoder.training_dtype = dtype
        self.table = Table(int(popularity.edges[-1]), self.encoder.width, group)
        if weights is None:
            self.table.initialise(config.seed, config.model.initial_scale)
        else:
            self.encoder.load_state_dict(weights)

        self.objective: Objective = (
            FullSoftmax(self.table, self.encoder.outputs, dtype)
            if config.loss.kind == "full"
            else SampledSoftmax(popularity, int(config.loss.negatives), device, dtype)
        )
        # Tensors, so that a CUDA graph can change and read them.
        self.pace, self.rate, self.summed_loss = (torch.zeros((), device=device) for _ in range(3))
        self.row_optimizer = RowAdagrad(self.table)
        self.optimizer = Adam(
            self.encoder.parameters(), lr=self.rate, fused=True, capturable=device.type == "cuda"
        )
        self.optimizer.register_step_pre_hook(lambda *_: self._clip_and_update_table())
        self.engine = make_engine(self.encoder, self.optimizer)

    def step(self, batches: Sequence[Batch]) -> None:
        """Learns from this worker's share of one global batch. The host never waits for the device."""
        if not self.encoder.training:
            self.encoder.train()
        for batch in batches:
            vectors = self.table.lookup(batch.route)
            clicks, candidates = vectors.split([len(batch.windows.span), len(batch.candidates)])
            queries, repeats = self.engine.forward(clicks, batch.windows)
            loss = self.objective(queries, self.encoder.outputs(candidates), batch)
            if repeats is not None:
                loss = loss + repeat_loss(repeats.rows, repeats.logits, batch)
            self.engine.backward(loss)
            self.summed_loss += loss.detach()
        self.pace = batches[0].pace[0]
        torch.mul(self.pace, self.config.learning_rate, out=self.rate)
        self.engine.step()

    def _clip_and_update_table(self) -> None:
        """Runs just before the encoder's update: the one moment at which every engine shows its gradients.

        The loss is already divided by the global target count, so the true gradient is the sum over workers.
        The table's is that sum; the encoder's is the engine's average, and may be partitioned.
        """
        engine, clip = self.engine, self.config.clip
        dense = [weights.grad for group in self.optimizer.param_groups for weights in group["params"]]
        rows = self.row_optimizer.collect()
        norms = [nn.utils.get_total_norm(dense), torch.linalg.vector_norm(rows.norms)]
        if engine.averages_over > 1:
            norms[0] = norms[0] * (engine.averages_over / engine.copies**0.5)
        norm = self.group.norm(torch.hypot(*norms))
        self.summed_loss.add_(norm - norm)  # a gradient that is not finite shows in the loss at once
        scale = (clip / norm).clamp_(max=1) if clip else torch.ones_like(norm)
        torch._foreach_mul_(dense, scale * engine.averages_over if engine.averages_over > 1 else scale)
        self.row_optimizer.update(rows, scale, self.pace * self.config.table_learning_rate)

    def seed_dropout(self, epoch: int, step: int) -> None:
        seed = int(np.random.SeedSequence((self.seed, self.group.rank, epoch, step)).generate_state(1)[0])
        (torch.cuda.manual_seed if self.table.shard.is_cuda else torch.default_generator.manual_seed)(seed)

    def take_loss(self) -> float:
        """The sum of the steps' losses since the last call. A collective, which waits for the device."""
        loss = self.group.sum(self.summed_loss).item()
        self.summed_loss.zero_()
        return loss
