"""Times RecBole's NARM through RecBole's own loader and trainer. Runs in RecBole's environment.

Arguments: the folder that holds `prefixes/`, the number of steps to time, and the thread count.
"""

import json
import sys
import time
from itertools import islice

import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.sequential_recommender import NARM
from recbole.trainer import Trainer

BATCH = 512


def main(folder: str, steps: int, threads: int) -> None:
    torch.set_num_threads(threads)
    settings = {
        "data_path": folder,
        "benchmark_filename": ["train", "valid", "test"],
        "USER_ID_FIELD": "session_id",
        "alias_of_item_id": ["item_id_list"],
        "load_col": None,
        "MAX_ITEM_LIST_LENGTH": 19,
        "embedding_size": 50,
        "hidden_size": 100,
        "train_batch_size": BATCH,
        "loss_type": "CE",
        "train_neg_sample_args": None,
        "use_gpu": False,
        "gpu_id": "",
    }
    config = Config("NARM", "prefixes", config_dict=settings)
    loader = data_preparation(config, create_dataset(config))[0]
    model = NARM(config, loader.dataset)
    trainer, batches = Trainer(config, model), iter(loader)
    trainer._train_epoch(islice(batches, 5), 0)
    started = time.perf_counter()
    trainer._train_epoch(islice(batches, steps), 0)
    print(
        json.dumps(
            {
                "targets_per_second": steps * BATCH / (time.perf_counter() - started),
                "items": model.n_items - 1,
            }
        )
    )


if __name__ == "__main__":
    given, sys.argv[1:] = sys.argv[1:], []  # RecBole reads the command line too
    main(given[0], int(given[1]), int(given[2]))
