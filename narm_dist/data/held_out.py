"""A data set's test split on its own, which outlasts the data set."""

from upath import UPath

from narm_dist.data.dataset import FEATURES, MANIFEST, VOCABULARY, Dataset
from narm_dist.storage import copy_file, make_folder, write_json


def keep_test(dataset: Dataset, folder: UPath) -> Dataset:
    """A data set of the same fingerprint, with no sessions but those."""
    if not (folder / MANIFEST).exists():
        make_folder(folder)
        splits = {name: split | {"files": []} for name, split in dataset.manifest["splits"].items()}
        for file in dataset.manifest["splits"]["test"]["files"]:
            source = dataset.folder / file["path"]
            splits["test"]["files"].append(file | {"path": source.name})
            copy_file(source, folder / source.name)
        copy_file(dataset.vocabulary, folder / VOCABULARY)
        if dataset.features:
            copy_file(dataset.features, folder / FEATURES)
        kept = {"format", "fingerprint", "has_times", "has_users", "features"} & set(dataset.manifest)
        write_json(
            folder / MANIFEST, {key: dataset.manifest[key] for key in sorted(kept)} | {"splits": splits}
        )
    return Dataset.open(folder)
