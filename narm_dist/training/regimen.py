"""The stages that a model learns in, and what each of their updates trains."""

from typing import NamedTuple

from narm_dist.config import Config, LossConfig
from narm_dist.data.arrangement import Selection
from narm_dist.encoders.encoder import Focus


class Turn(NamedTuple):
    """One update from a step's batch."""

    loss: LossConfig
    focus: Focus = Focus()
    of_teacher: bool = False
    ends_step: bool = True  # its loss is the step's, and lanes go on from its states
    boost: float = 1  # of the table's learning rate

    @property
    def reads_future(self) -> bool:
        return self.of_teacher or self.loss.teacher > 0

    @property
    def table_pace(self) -> float:
        return self.boost * (self.loss.kind != "cosine")


class Stage(NamedTuple):
    name: str
    sessions: list[Selection]
    turns: list[tuple[Turn, ...]]  # of the first epoch, the second, and so round
    afresh: bool = False  # other weights learnt before, so the optimizers' memory does not apply


def stages(config: Config) -> list[Stage]:
    """The last is the one that `train.epochs` counts and validation watches."""
    train, loss, softmax = config.train, config.loss, _softmax(config.loss)
    turns: list[tuple[Turn, ...]] = [(Turn(loss),)]
    lead = None
    if loss.teacher:
        turns, lead = (
            [(Turn(loss, Focus(1)),)],
            ("teacher", Turn(softmax, Focus(0, alone=True), of_teacher=True)),
        )
    elif loss.kind == "cosine":
        lead = "item vectors", Turn(softmax)
    elif train.subnets == "residual":
        turns, lead = [(Turn(loss, Focus(1)),)], ("id subnet", Turn(loss, Focus(0, alone=True)))
    elif train.subnets == "alternating":
        turns = [(Turn(loss, Focus(part)),) for part in (0, 1)]
    elif train.subnets == "interleaved":
        turns = [_interleaved(loss)]

    own = [Stage("pre-training", [Selection("train", 1)], turns)] * train.pretrain
    own.append(Stage("epoch", [Selection("train", train.recent)], turns))
    if lead is None:
        return own
    return [Stage(lead[0], own[0].sessions, [(lead[1],)]), own[0]._replace(afresh=True), *own[1:]]


def closing_turns(config: Config) -> tuple[Turn, ...]:
    """Of the catch-up, in which everything that is served must learn the newest sessions."""
    loss = config.loss
    if loss.teacher:  # it has not seen them
        return (Turn(_softmax(loss), Focus(1, alone=True)),)
    if loss.kind == "cosine":
        return Turn(_softmax(loss), ends_step=False), Turn(loss)
    return (Turn(loss),) if config.train.subnets == "simultaneous" else _interleaved(loss)


def _interleaved(loss: LossConfig) -> tuple[Turn, ...]:
    return Turn(loss, Focus(0, alone=True), ends_step=False), Turn(loss, Focus(1))


def _softmax(loss: LossConfig) -> LossConfig:
    return loss.model_copy(update={"kind": "sampled", "teacher": 0})
