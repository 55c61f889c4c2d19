"""The model under training, and one step of learning."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from narm_dist.config import Config
from narm_dist.data.popularity import Popularity
from narm_dist.encoders import build_for_training
from narm_dist.objectives import build_objective
from narm_dist.objectives.distillation import teachers_loss
from narm_dist.objectives.repeats import repeat_loss
from narm_dist.objectives.softmax import FullSoftmax
from narm_dist.parallel.group import Group
from narm_dist.parallel.row_adagrad import RowAdagrad
from narm_dist.parallel.table import Table
from narm_dist.records import Batch
from narm_dist.training.engine import Engine, TorchEngine
from narm_dist.training.lanes import CarriedStates
from narm_dist.training.optimizers import build_optimizer
from narm_dist.training.regimen import Turn

MakeEngine = Callable[[nn.Module, Optimizer], Engine]


class Learner:
    def __init__(
        self,
        config: Config,
        popularity: Popularity,
        group: Group,
        make_engine: MakeEngine = TorchEngine,
        weights: dict[str, Tensor] | None = None,
        rows: int = 0,
    ) -> None:
        """`config` has no `auto` left in it. Given a checkpoint's `weights`, the table is left for it to fill.

        The table has the items of `popularity`, and then up to `rows` others, which are inputs only.
        """
        self.config, self.seed, self.group, device = config.train, config.seed, group, group.device
        self.dtype = torch.bfloat16 if config.train.precision == "bf16" else torch.float32
        self.popularity, items = popularity, int(popularity.edges[-1])

        torch.default_generator.manual_seed(config.seed)
        self.encoder = build_for_training(config).to(device)
        self.encoder.training_dtype = self.dtype
        self.table = Table(max(items, rows), self.encoder.width, group)
        if weights is None:
            self.table.initialise(config.seed, config.model.initial_scale)
        else:
            self.encoder.load_state_dict(weights)
        self.carried = CarriedStates(config.train, self.encoder.carried_width, group)

        self.full_softmax = FullSoftmax(self.table, items, self.encoder.outputs, self.dtype)
        # Tensors, so that a CUDA graph can change and read them.
        self.table_rate, self.rate, self.summed_loss = (torch.zeros((), device=device) for _ in range(3))
        self.row_optimizer = RowAdagrad(
            self.table, config.train.adagrad_start, config.train.table_sums == "element"
        )
        self.optimizer = build_optimizer(config.train, self.encoder, self.rate)
        self.optimizer.register_step_pre_hook(lambda *_: self._clip_and_update_table())
        self.engine = make_engine(self.encoder, self.optimizer)

    def step(self, batches: Sequence[Batch], turn: Turn) -> None:
        """Learns from this worker's share of one global batch. The host never waits for the device."""
        if not self.encoder.served.training:
            self.encoder.train()
        self.encoder.focus = turn.focus
        objective = build_objective(
            turn.loss, self.encoder.config.cosine_scale, self.full_softmax, self.dtype
        )
        if turn.of_teacher:
            objective = partial(teachers_loss, objective)
        for batch in batches:
            vectors = self.table.lookup(batch.route)
            clicks, candidates = vectors.split([len(vectors) - len(batch.candidates), len(batch.candidates)])
            queries, repeats, carried = self.engine.forward(clicks, batch.windows, self.carried.read(batch))
            loss = objective(queries, self.encoder.outputs(candidates), batch)
            if repeats is not None:
                loss = loss + repeat_loss(repeats.rows, repeats.logits, batch)
            self.engine.backward(loss)
            if turn.ends_step:
                self.summed_loss += loss.detach()
                self.carried.write(batch, carried)
        torch.mul(batches[0].pace[0], self.config.learning_rate, out=self.rate)
        torch.mul(batches[0].pace[0], self.config.table_learning_rate * turn.table_pace, out=self.table_rate)
        self.engine.step()

    def forget_gradients(self) -> None:
        """Both optimizers start afresh."""
        self.row_optimizer.accumulators.fill_(self.config.adagrad_start)
        for state in self.optimizer.state.values():
            for tensor in state.values():
                tensor.zero_()

    def _clip_and_update_table(self) -> None:
        """Runs just before the encoder's update: the one moment at which every engine shows its gradients.

        The loss is already divided by the global target count, so the true gradient is the sum over workers.
        The table's is that sum; the encoder's is the engine's average, and may be partitioned.
        """
        engine, clip = self.engine, self.config.clip
        own = self.optimizer.param_groups[0]["params"]
        for frozen in (weights for weights in own if weights.grad is None):
            frozen.grad = torch.zeros_like(
                frozen
            )  # as under ZeRO, so that every engine counts the same steps
        dense = [weights.grad for weights in own]
        rows = self.row_optimizer.collect()
        norms = [nn.utils.get_total_norm(dense), torch.linalg.vector_norm(rows.norms)]
        if engine.averages_over > 1:
            norms[0] = norms[0] * (engine.averages_over / engine.copies**0.5)
        norm = self.group.norm(torch.hypot(*norms))
        self.summed_loss.add_(norm - norm)  # a gradient that is not finite shows in the loss at once
        scale = (clip / norm).clamp_(max=1) if clip else torch.ones_like(norm)
        torch._foreach_mul_(dense, scale * engine.averages_over if engine.averages_over > 1 else scale)
        self.row_optimizer.update(rows, scale, self.table_rate)

    def seed_dropout(self, epoch: int, step: int) -> None:
        seed = int(np.random.SeedSequence((self.seed, self.group.rank, epoch, step)).generate_state(1)[0])
        (torch.cuda.manual_seed if self.table.shard.is_cuda else torch.default_generator.manual_seed)(seed)

    def take_loss(self) -> float:
        """The sum of the steps' losses since the last call. A collective, which waits for the device."""
        loss = self.group.sum(self.summed_loss).item()
        self.summed_loss.zero_()
        return loss
