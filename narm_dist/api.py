"""The Python API. Each function mirrors a command, and imports the heavy libraries only once its input is sound."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from upath import UPath

from narm_dist.combinations import check_data
from narm_dist.config import DEFAULT_PRESET, Config, load_config
from narm_dist.data.dataset import MANIFEST, Dataset
from narm_dist.data.options import PrepareOptions
from narm_dist.errors import NarmError
from narm_dist.events import Event, Report, ignore, note
from narm_dist.runtime.interrupts import Interrupts
from narm_dist.runtime.job import WorkersAsked, worker_range
from narm_dist.runtime.ray_cluster import connect, in_ray_job, scratch_folder
from narm_dist.runtime.run_folder import RunFolder
from narm_dist.storage import PathLike, locate, remove
from narm_dist.training.length import with_passes

if TYPE_CHECKING:
    from narm_dist.evaluation.comparison import Part
    from narm_dist.serving.model import Model

Paths = PathLike | Sequence[PathLike]


@dataclass(frozen=True)
class Run:
    path: UPath
    metrics: dict[str, Any]  # as in metrics.json

    def __fspath__(self) -> str:
        return str(self.path)


def prepare(logs: Paths, out: PathLike, workers: int | None = None, **options: Any) -> Dataset:
    """Turns click logs into a data set. `options` are the command's flags, such as `test=` and `min_item_clicks=`."""
    from narm_dist.data import preparation

    request = _several(logs), out, PrepareOptions(**options)
    if not _uses_ray(workers):
        return preparation.prepare(*request)
    with scratch_folder() as scratch, connect(workers or 1, scratch):
        from narm_dist.runtime.ray_prepare import map_buckets

        return preparation.prepare(*request, map_buckets)


def train(
    data: Paths | Dataset,
    out: PathLike,
    config: PathLike = DEFAULT_PRESET,
    settings: Mapping[str, Any] | None = None,
    workers: WorkersAsked | None = None,
    *,
    ray: bool = False,
    report: Report = ignore,
    on_prepared: Callable[[Dataset], None] | None = None,
    **options: Any,
) -> Run:
    """Trains on a data set, or on logs, which it prepares with `options` first.

    `config` is a preset or a YAML file, and `settings` overrides its keys: `{"train.epochs": 3}`.
    `workers` is a count, or `(fewest, most)` for a run that follows the size of its Ray cluster.
    """
    asked, folder, on_ray = load_config(config, settings), RunFolder(locate(out)), _uses_ray(workers) or ray
    dataset = _prepared(data, options)
    # A folder that holds this run already has its data, so its settings can be checked before logs are read.
    earlier = dataset or _prepared(folder.data, {})
    chosen = with_passes(asked, earlier.targets("train") if earlier else 0)
    with Interrupts(chosen.recovery.stop_seconds, report) as interrupts, folder.hold(chosen, report) as run:
        if dataset is None:
            assert not isinstance(data, Dataset)
            dataset = prepare(data, run.data, **options)
            if on_prepared:
                on_prepared(dataset)
        chosen = with_passes(asked, dataset.targets("train"))
        check_data(chosen, dataset)
        with run.claim(chosen, dataset.fingerprint):
            if run.metrics(chosen):
                report(note(f"{run.path} holds this run already, finished."))
            elif not chosen.has_network:
                from narm_dist.runtime.counting import fit_baseline

                if on_ray:
                    report(note(f"{chosen.baseline.kind} needs no workers, and runs in this process."))
                fit_baseline(chosen, dataset, run, report)
            else:
                if asked.train.epochs == "auto":
                    report(
                        note(
                            f"train.epochs = {chosen.train.epochs}: for {dataset.targets('train'):,} targets"
                        )
                    )
                _fit(chosen, dataset, run, workers, on_ray, report, interrupts)
        return Run(run.path, run.metrics(chosen) or {})


def _fit(
    config: Config,
    dataset: Dataset,
    run: RunFolder,
    workers: WorkersAsked | None,
    on_ray: bool,
    report: Report,
    interrupts: Interrupts,
) -> None:
    from narm_dist.data.arrangement import arrange_for
    from narm_dist.runtime.monitoring import monitoring

    arrange_for(config, dataset, run.arranged)
    with monitoring(config, report) as measure:

        def tell_all(event: Event) -> None:
            for listener in (interrupts.observe, measure, report):
                listener(event)

        if on_ray:
            from narm_dist.runtime.ray_job import train_on_ray

            train_on_ray(
                config, dataset, run, worker_range(workers) if workers else None, tell_all, interrupts
            )
        else:
            from narm_dist.runtime.worker import train_alone

            train_alone(config, dataset, run, tell_all, interrupts.stop_asked)
    remove(run.arranged)


def load(model: PathLike, device: str = "auto") -> "Model":
    """Opens a run or its model folder, on `cpu`, `cuda`, or a GPU if there is one."""
    from narm_dist.parallel.group import Group
    from narm_dist.serving.model import Model
    from narm_dist.serving.saved_model import SavedModel
    from narm_dist.training.sizing import pick_device

    saved = SavedModel.open(model)
    return Model(saved.scorer(Group(pick_device(device))), saved.item_ids(), saved.input_ids())


def recommend(
    model: PathLike, sessions: Paths, out: PathLike, k: int = 20, device: str = "auto", **options: Any
) -> int:
    """Writes k recommendations for each session in the given logs to a Parquet file. Returns the session count."""
    from narm_dist.data.preparation import read_sessions
    from narm_dist.data.users import with_earlier

    loaded = load(model, device)
    batches = with_earlier(
        read_sessions(_several(sessions), PrepareOptions(**options)), loaded.scorer.reading
    )
    return loaded.write_recommendations(batches, locate(out), k)


def evaluate(
    model: PathLike, data: Paths | Dataset, cutoffs: Sequence[int] = (), device: str = "auto", **options: Any
) -> dict[str, Any]:
    """Scores a model on a data set's test split, or on every session in some logs."""
    return compare([model], data, cutoffs, device, **options)[0]


def compare(
    models: Sequence[PathLike],
    data: Paths | Dataset,
    cutoffs: Sequence[int] = (),
    device: str = "auto",
    **options: Any,
) -> list[dict[str, Any]]:
    """`evaluate` for each model, on the same cases. The later ones also get their `difference` from the first."""
    from narm_dist.evaluation import comparison
    from narm_dist.serving.saved_model import SavedModel

    if not (models := _several(models)):
        raise NarmError("Name at least one model to score.")
    cutoffs = list(cutoffs) or SavedModel.open(models[0]).config.evaluation.cutoffs
    checked, loaded = (
        load_config(settings={"evaluation.cutoffs": cutoffs}),
        [load(path, device) for path in models],
    )
    scorers, parts = [model.scorer for model in loaded], _test_parts(loaded, data, options)
    results = comparison.compare(scorers, parts, checked.evaluation.cutoffs)
    if not results[0]["cases"]:
        raise NarmError("There is nothing to score: no test session has two clicks.")
    return results


def plan(
    data: PathLike | Dataset,
    config: PathLike = DEFAULT_PRESET,
    settings: Mapping[str, Any] | None = None,
    workers: int = 1,
) -> dict[str, Any]:
    """What `train` would choose on this machine's device, and its estimated memory per worker and time."""
    chosen, dataset = load_config(config, settings), data if isinstance(data, Dataset) else Dataset.open(data)
    workers = worker_range(workers)[0]
    from narm_dist.training.choices import forecast

    return forecast(chosen, dataset, workers)


def _uses_ray(workers: WorkersAsked | None) -> bool:
    return worker_range(1 if workers is None else workers)[1] > 1 or in_ray_job()


def _several(paths: Paths) -> list[PathLike]:
    return list(paths) if isinstance(paths, Sequence) and not isinstance(paths, str) else [paths]


def _prepared(data: Paths | Dataset, options: Mapping[str, Any]) -> Dataset | None:
    """The data set that `data` names, or None if it names logs."""
    if not isinstance(data, Dataset):
        paths = _several(data)
        if len(paths) != 1 or not (locate(paths[0]) / MANIFEST).is_file():
            return None
        data = Dataset.open(paths[0])
    if PrepareOptions(**options) != PrepareOptions():
        raise NarmError(
            f"{data.folder} is prepared already, so flags for reading logs, such as --test, cannot apply."
        )
    return data


def _test_parts(
    models: Sequence["Model"], data: Paths | Dataset, options: Mapping[str, Any]
) -> Iterator["Part"]:
    from narm_dist.data.preparation import read_sessions
    from narm_dist.serving.held_out import parts_of_log, parts_of_test_split

    if dataset := _prepared(data, options):
        return parts_of_test_split(models, dataset)
    assert not isinstance(data, Dataset)
    return parts_of_log(models, read_sessions(_several(data), PrepareOptions(**options)))
