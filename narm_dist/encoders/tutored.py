"""A student with a teacher that reads the rest of the session backwards (Tan et al., DLRS 2016).

The teacher is part 0, and the student part 1. While both run, queries and output vectors are the student's and
the teacher's side by side. Only the student is evaluated and saved.
"""

import torch
from torch import Tensor

from narm_dist.encoders.encoder import Encoder, Prediction
from narm_dist.records import Windows


class Tutored(Encoder):
    def __init__(self, student: Encoder, teacher: Encoder) -> None:
        super().__init__(student.config)
        self.student, self.teacher = student, teacher

    @property
    def width(self) -> int:
        return self.student.width + self.teacher.width

    @property
    def served(self) -> Encoder:
        return self.student

    def predict(self, vectors: Tensor, windows: Windows, carried: Tensor | None) -> Prediction:
        """The rows of the future's clicks follow those of the histories'."""
        positions, own = len(windows.span), self.student.width
        if self.focus.part == 0:
            return self.foresee(vectors[positions:, own:], windows)
        prediction = self.student.predict(vectors[:positions, :own], windows, None)
        if self.focus.alone:
            return prediction
        with torch.no_grad():
            advice = self.foresee(vectors[positions:, own:], windows).queries
        return prediction._replace(queries=torch.cat([prediction.queries, advice], 1))

    def foresee(self, vectors: Tensor, windows: Windows) -> Prediction:
        assert windows.future is not None
        return self.teacher.train(self.focus.part == 0).predict(vectors, windows.future.windows, None)

    def outputs(self, vectors: Tensor) -> Tensor:
        own, teachers = vectors.tensor_split([self.student.width], 1)
        if self.focus.part == 0:
            return self.teacher.outputs(teachers)
        if self.focus.alone:
            return self.student.outputs(own)
        return torch.cat([self.student.outputs(own), self.teacher.outputs(teachers.detach())], 1)
