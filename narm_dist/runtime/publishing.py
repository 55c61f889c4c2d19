"""`narm publish`: the gate, a last lesson on the clicks that it used, and the switch.

Everything is written into a version that nobody reads yet, so a kill at any moment changes nothing that is served.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from upath import UPath

from narm_dist.config import Config
from narm_dist.data.dataset import Dataset
from narm_dist.data.held_out import keep_test
from narm_dist.data.options import PrepareOptions
from narm_dist.data.preparation.continuation import NothingNew
from narm_dist.errors import NarmError, Refused
from narm_dist.events import Report, note
from narm_dist.lease import Lease, leased
from narm_dist.runtime.run_folder import RunFolder
from narm_dist.runtime.warm_start import continuation, warm_config
from narm_dist.serving.export import export_model
from narm_dist.serving.gate import CLEAR_SIGNAL, Gate, Record
from narm_dist.serving.model import Model
from narm_dist.serving.published import GATED, SERVED, TEST, VERSIONS, Published, Version
from narm_dist.serving.saved_model import SavedModel
from narm_dist.storage import make_folder, names_in, remove

# One pass over the older part of the test, and then passes over ever newer parts, like a run's own catch-up.
LESSON = {
    "train.epochs": 1,
    "train.catch_up": [4, 2, 1, 0.5, 0.25, 0.125],
    "warm.retire_days": 0,
    "metrics.port": "none",
}
LESSON_SPLIT = PrepareOptions(test_share=0, validation_share=0.25)
Train = Callable[[Dataset, UPath, Config], object]


@dataclass(frozen=True)
class Terms:
    tolerance: float = 0.0
    force: bool = False
    keep: int = 5
    onnx_k: int | None = None
    device: str = "auto"

    def __post_init__(self) -> None:
        if not 0 <= self.tolerance < 1:
            raise NarmError(f"--tolerance is a share, at least 0 and below 1, not {self.tolerance!r}.")
        if not (isinstance(self.keep, int) and self.keep >= 2):
            raise NarmError(
                f"--keep must be at least 2, so that there is a version to go back to, not {self.keep!r}."
            )


def publish_run(run: RunFolder, folder: UPath, terms: Terms, train: Train, report: Report) -> Version:
    saved = SavedModel.open(run.path)
    if not run.test.exists():
        raise NarmError(
            f"{run.path} has no test clicks to be judged by. Name the --out folder of `narm train`."
        )
    with _holding(folder, report) as (published, lease):
        if published.versions and published.versions[-1]["digest"] == saved.digest:
            report(note(f"{run.path} is live already."))
            return published.versions[-1]
        gate = Gate(saved, Dataset.open(run.test), terms.device)
        verdict = gate.verdict(published, terms.tolerance)
        verdict["faults"] += ["it was rolled back"] * (saved.digest in published.rolled_back)
        _tell(verdict, gate, report)
        if verdict["faults"] and not terms.force:
            raise Refused(
                f"{run.path} was not published: {'; '.join(verdict['faults'])}. --force overrides this."
            )

        place = published.folder_of(number := published.last_number + 1)
        keep_test(gate.test, place / TEST)
        taught = _taught(gate, place / "lesson", train, report)
        if taught:
            export_model(saved, place / GATED)
        export_model(taught or saved, place / SERVED, terms.onnx_k)
        remove(place / "lesson")
        version = {
            "number": number,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "run": str(run.path),
        }
        version |= {"digest": saved.digest, "learnt_test": bool(taught), "verdict": verdict}
        lease.check()
        published.with_version(version, terms.keep).write()
        return version


def roll_back(folder: UPath, report: Report) -> Version:
    if not Published.find(folder):
        raise NarmError(f"Nothing is published in {folder}.")
    with _holding(folder, report, tidy=False) as (published, lease):  # a server may be loading the live one
        if len(published.versions) < 2:
            raise NarmError(f"{folder} has no version before the live one.")
        earlier = published.without_live()
        Model.load(SavedModel.open(earlier.live / SERVED), "cpu")
        lease.check()
        earlier.write()
        return earlier.versions[-1]


@contextmanager
def _holding(folder: UPath, report: Report, tidy: bool = True) -> Iterator[tuple[Published, Lease]]:
    if not Published.find(folder) and not _is_unused(folder):
        raise NarmError(
            f"{folder} already holds something that is not published models. Choose another --to."
        )
    make_folder(folder)
    with leased(folder, report) as lease:
        published = Published.find(folder) or Published(folder)
        published.mark()
        remove(published.folder_of(published.last_number + 1))
        try:
            yield published, lease
        finally:
            with suppress(OSError):
                if tidy and lease.is_held():
                    (Published.find(folder) or published).tidy()


def _is_unused(folder: UPath) -> bool:
    """Empty, but for what a first attempt has left."""
    names = {name for name in names_in(folder) if not name.startswith(".")}
    return not folder.is_file() and (not names or (names == {VERSIONS} and Published(folder).is_beginning))


def _taught(gate: Gate, work: UPath, train: Train, report: Report) -> SavedModel | None:
    """The model after it has learnt its test clicks, with its own settings for the next warm start to take over."""
    saved, earlier = gate.saved, gate.saved.config
    if earlier.baseline.kind != "none" or not earlier.train.catch_up:
        why = (
            "train.catch_up is 0"
            if earlier.baseline.kind == "none"
            else "an index of sessions cannot be added to"
        )
        report(note(f"The model goes live without learning its test clicks, since {why}."))
        return None
    config = warm_config(saved, None, LESSON | {"train.device": gate.device})
    try:
        train(continuation(gate.test, saved, config, work / "data", LESSON_SPLIT), work / "run", config)
    except NothingNew:
        return None
    taught = SavedModel.open(work / "run")
    if not gate.has_gained(taught):
        report(note("Learning the test clicks made the model worse at them, so it goes live as it was."))
        return None
    report(note(f"The model has learnt its test clicks too, and knows {taught.manifest['items']:,} items."))
    own = {"config": saved.manifest["config"], "automatic": saved.manifest.get("automatic", [])}
    return replace(taught, manifest=taught.manifest | own)


def _tell(verdict: Record, gate: Gate, report: Report) -> None:
    for result in (result for result in verdict["comparisons"] if result["cases"]):
        low, high = (100 * bound for bound in result["interval"])
        before = " before it learnt them" * (result["rival"] == GATED)
        scores = f"new {100 * result['new']:.2f}, live {100 * result['live']:.2f}{before}"
        report(
            note(
                f"{gate.metric} on {result['cases']:,} of {result['on']}: {scores} ({low:+.2f} to {high:+.2f})"
            )
        )
    if gate.score and gate.signal < CLEAR_SIGNAL:
        report(
            note("The new model does about as well on shuffled clicks, so it takes little from a session.")
        )
