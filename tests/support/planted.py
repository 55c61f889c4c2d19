"""A small log with one planted pattern for each mechanism, on items of its own, and the questions that find them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import narm_dist

LINKS, KINDS, TASTES, USERS, RARE = 10, 3, 2, 70, 2000


def planted_dataset(folder):
    generator, sessions = np.random.default_rng(0), []
    for user in generator.permutation(np.arange(USERS).repeat(4)):
        link, rare, long = generator.integers(LINKS), generator.integers(RARE), generator.random() < 0.5
        sessions += [
            (None, [f"link-{(link + n) % LINKS}" for n in range(generator.integers(2, 7))], 10),
            (None, [f"rare-{rare}", f"goes-with-{rare % KINDS}"], 10),
            *[(f"user-{user}", ["home", f"taste-{user % TASTES}"], 10)] * 3,
            (None, ["article", "back", "liked" if long else "bored"], 400 if long else 10),
        ]
    clicks = [
        {
            "session_id": number,
            "user_id": user,
            "item_id": item,
            "time": 2000 * number + at + first * (at > 0),
        }
        for number, (user, items, first) in enumerate(sessions)
        for at, item in enumerate(items)
    ]
    catalogue = [
        {"item_id": f"{name}-{n}", "kind": f"kind {n % KINDS}"}
        for name, count in (("rare", RARE), ("unclicked", KINDS))
        for n in range(count)
    ]
    catalogue += [{"item_id": f"link-{n}", "kind": f"link {n}"} for n in range(LINKS)]
    for name, rows in {"log": clicks, "items": catalogue}.items():
        pq.write_table(pa.Table.from_pylist(rows), folder / f"{name}.parquet")
    return narm_dist.prepare(folder / "log.parquet", folder / "data", items=folder / "items.parquet")


def follows_the_chain(model):
    """Among the best five, since sets of items cannot tell forwards from backwards, or near from far."""
    return all(f"link-{(n + 1) % LINKS}" in model.recommend([f"link-{n}"], 5).items for n in range(LINKS))


def counts_clicks(model):
    return model.recommend(["link-0"], 1).items == ["home"]


def echoes_the_session(model):
    return model.recommend(["link-4", "link-7", "link-4"], 2).items == ["link-4", "link-7"]


def reads_features(model):
    return all(model.recommend([f"unclicked-{n}"], 1).items == [f"goes-with-{n}"] for n in range(KINDS))


def remembers_the_user(model):
    answers = [model.recommend(["home"], 1, earlier=[["home", f"taste-{n}"]] * 2) for n in range(TASTES)]
    return [answer.items for answer in answers] == [[f"taste-{n}"] for n in range(TASTES)]


def notices_dwell(model):
    answers = [model.recommend(["article", "back"], 1, times=[0, seconds]) for seconds in (400, 10)]
    return [answer.items for answer in answers] == [["liked"], ["bored"]]
