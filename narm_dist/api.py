"""The Python API. Each function mirrors a command, and imports the heavy libraries only once its input is sound."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from upath import UPath

from narm_dist.combinations import check_data
from narm_dist.config import DEFAULT_PRESET, Config, load_config
from narm_dist.data.dataset import MANIFEST, Dataset
from narm_dist.data.held_out import keep_test
from narm_dist.data.options import PrepareOptions
from narm_dist.errors import NarmError
from narm_dist.events import Event, Report, ignore, note
from narm_dist.runtime.interrupts import Interrupts
from narm_dist.runtime.job import WorkersAsked, worker_range
from narm_dist.runtime.ray_cluster import connect, in_ray_job, scratch_folder
from narm_dist.runtime.run_folder import RunFolder
from narm_dist.serving.published import GATED, Published
from narm_dist.storage import PathLike, locate, remove
from narm_dist.training.length import with_passes

if TYPE_CHECKING:
    from narm_dist.serving.model import Model

Paths = PathLike | Sequence[PathLike]


@dataclass(frozen=True)
class Run:
    path: UPath
    metrics: dict[str, Any]  # as in metrics.json

    def __fspath__(self) -> str:
        return str(self.path)


def prepare(logs: Paths, out: PathLike, workers: int | None = None, **options: Any) -> Dataset:
    """Turns click logs into a data set, or adds them to the one in `out`.

    `options` are the command's flags, such as `test=` and `min_item_clicks=`.
    """
    return _prepare(logs, out, workers, options, growing=True)


def _prepare(
    logs: Paths, out: PathLike, workers: int | None, options: Mapping[str, Any], growing: bool
) -> Dataset:
    from narm_dist.data import preparation

    request = _several(logs), out, PrepareOptions(**options)
    if not _uses_ray(workers):
        return preparation.prepare(*request, growing=growing)
    with scratch_folder() as scratch, connect(workers or 1, scratch):
        from narm_dist.runtime.ray_nodes import check_on_every_node
        from narm_dist.runtime.ray_tasks import map_buckets

        return preparation.prepare(*request, map_buckets, growing, check_on_every_node)


def train(
    data: Paths | Dataset,
    out: PathLike,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: WorkersAsked | None = None,
    *,
    start_from: PathLike | None = None,
    ray: bool = False,
    report: Report = ignore,
    on_prepared: Callable[[Dataset], None] | None = None,
    **options: Any,
) -> Run:
    """Trains on a data set, or on logs, which it prepares with `options` first.

    `config` is a preset or a YAML file, and `settings` overrides its keys: `{"train.epochs": 3}`.
    `workers` is a count, or `(fewest, most)` for a run that follows the size of its Ray cluster.
    `start_from` is a model to go on from, with the clicks that are new to it, and by default its own settings.
    """
    if start_from is None:
        asked = load_config(config or DEFAULT_PRESET, settings)
    else:
        from narm_dist.runtime.warm_start import recent_data, warm_config
        from narm_dist.serving.saved_model import SavedModel

        asked = warm_config(parent := SavedModel.open(start_from), config, settings)
    folder, on_ray = RunFolder(locate(out)), _uses_ray(workers) or ray
    dataset = _prepared(data, options)
    if dataset and dataset is not data and ("start" in dataset.manifest or not dataset.stored("train")):
        raise NarmError(f"{dataset.folder} is a part of a run. Train on the data set that the run was given.")
    # A folder that holds this run already has its data, so its settings can be checked before logs are read.
    earlier = _prepared(folder.recent, {}) or dataset or _prepared(folder.data, {})
    chosen = with_passes(asked, earlier.targets("train") if earlier else 0)
    with Interrupts(chosen.recovery.stop_seconds, report) as interrupts, folder.hold(chosen, report) as run:
        if dataset is None:
            assert not isinstance(data, Dataset)
            dataset = _prepare(data, run.data, None, options, growing=False)
            if on_prepared:
                on_prepared(dataset)
        check_data(asked, dataset)
        if start_from is not None:
            dataset = recent_data(run, dataset, start_from, parent, asked, report)
        elif not run.is_claimed:
            remove(run.recent)  # of a warm start that failed before it had saved anything
        chosen = with_passes(asked, dataset.targets("train"))
        with run.claim(chosen, dataset.fingerprint):
            keep_test(dataset, run.test)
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
    """Opens a run, an exported model or a published folder, on `cpu`, `cuda`, or a GPU if there is one."""
    from narm_dist.serving.model import Model
    from narm_dist.serving.saved_model import SavedModel

    return Model.load(SavedModel.open(model), device)


def recommend(
    model: PathLike,
    sessions: Paths,
    out: PathLike,
    k: int = 20,
    device: str = "auto",
    *,
    workers: int | None = None,
    exclude_seen: bool = False,
    allow: Sequence[Any] | None = None,
    deny: Sequence[Any] | None = None,
    **options: Any,
) -> int:
    """Writes k recommendations for each session in the given logs to a Parquet file. Returns the session count."""
    from narm_dist.data.preparation import read_sessions
    from narm_dist.data.users import with_earlier
    from narm_dist.serving.answers_file import write_answers
    from narm_dist.serving.filters import Wishes
    from narm_dist.serving.model import Model, in_slices
    from narm_dist.serving.saved_model import SavedModel

    saved, wishes = SavedModel.open(model), Wishes(exclude_seen, allow, deny)
    batches = read_sessions(_several(sessions), PrepareOptions(**options))
    batches = in_slices(with_earlier(batches, saved.config.model.reading), k)
    if not _uses_ray(workers):
        lister = (loaded := Model.load(saved, device)).lister(wishes)
        return write_answers((loaded.answers(batch, k, lister) for batch in batches), locate(out))
    with scratch_folder() as scratch, connect(workers or 1, scratch):
        from narm_dist.runtime.ray_answers import Answering
        from narm_dist.runtime.ray_nodes import check_on_every_node
        from narm_dist.runtime.ray_tasks import in_order

        check_on_every_node({saved.folder: saved.folder / saved.tensor_entries[0]["file"]})
        return write_answers(in_order(Answering(saved, k, wishes), batches), locate(out))


def export(model: PathLike, out: PathLike, onnx: bool = False, k: int = 20) -> UPath:
    """Writes a checked copy that stands alone. `onnx` adds a graph that lists k items, and the item vectors."""
    from narm_dist.serving.export import export_model
    from narm_dist.serving.saved_model import SavedModel

    return export_model(SavedModel.open(model), locate(out), k if onnx else None).folder


def publish(
    run: PathLike,
    to: PathLike,
    *,
    tolerance: float = 0.0,
    force: bool = False,
    keep: int = 5,
    onnx: bool = False,
    k: int = 20,
    workers: WorkersAsked | None = None,
    device: str = "auto",
    report: Report = ignore,
) -> dict[str, Any]:
    """Makes a run's model the live one in a folder, and returns that version's record; or raises `Refused`."""
    from narm_dist.runtime.publishing import Terms, publish_run

    def teach(data: Dataset, out: UPath, config: Config) -> Run:
        return train(data, out, settings=config.flat(), workers=workers)

    terms = Terms(tolerance, force, keep, k if onnx else None, device)
    return publish_run(RunFolder(locate(run)), locate(to), terms, teach, report)


def roll_back(folder: PathLike, report: Report = ignore) -> dict[str, Any]:
    """Makes the version before the live one live again, and returns its record."""
    from narm_dist.runtime import publishing

    return publishing.roll_back(locate(folder), report)


def serve(
    model: PathLike, port: int = 8000, host: str = "127.0.0.1", device: str = "auto", report: Report = ignore
) -> None:
    """Answers over HTTP until SIGINT or SIGTERM, and follows a folder that is published or exported to."""
    from narm_dist.runtime.server import run_server

    run_server(model, host, port, device, report)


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
    from narm_dist.data.preparation import read_sessions
    from narm_dist.evaluation import comparison
    from narm_dist.serving.held_out import fit_to_judge, parts_of_log, parts_of_test_split
    from narm_dist.serving.model import Model
    from narm_dist.serving.saved_model import SavedModel

    if not (models := _several(models)):
        raise NarmError("Name at least one model to score.")
    dataset = _prepared(data, options)
    saved = [fit_to_judge(path, dataset) if dataset else SavedModel.open(path) for path in models]
    checked = load_config(
        settings={"evaluation.cutoffs": list(cutoffs) or saved[0].config.evaluation.cutoffs}
    )
    loaded = [Model.load(model, device) for model in saved]
    if dataset:
        parts = parts_of_test_split(loaded, dataset, [model.learnt() for model in saved])
    else:
        assert not isinstance(data, Dataset)
        parts = parts_of_log(loaded, read_sessions(_several(data), PrepareOptions(**options)))
    results = comparison.compare([model.scorer for model in loaded], parts, checked.evaluation.cutoffs)
    if not results[0]["cases"]:
        learnt = dataset and dataset.targets("test")
        why = (
            "every test click has been trained on. Name logs to score them all the same"
            if learnt
            else "no test session has two clicks"
        )
        raise NarmError(f"There is nothing to score: {why}.")
    for result, path, model in zip(results, models, saved, strict=True):
        if dataset and (left_out := dataset.targets("test") - result["cases"]):
            result["learnt_cases"] = left_out
        if Published.find(path) and model.folder.name == GATED:
            result["stand_in"] = str(model.folder)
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
    from narm_dist.runtime.forecast import forecast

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
