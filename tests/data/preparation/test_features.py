import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from narm_dist.errors import NarmError
from tests.data.preparation.shop import prepared, save, vocabulary

ITEMS = 'SKU,category,title,price,embedding\nunclicked,3,New hat,,"[0, 1]"\n007,5,"Red, warm coat",9.5,"[0.5, 2]"\n'


@pytest.fixture
def log(tmp_path):
    return save(tmp_path / "log.csv", "session,item\n1,7\n1,007\n1,7\n")


def test_features_follow_the_vocabulary_and_unclicked_items_come_last(log, tmp_path):
    dataset = prepared(log, items=save(tmp_path / "items.csv", ITEMS))
    assert vocabulary(dataset)["item_id"] == ["7", "007"]
    assert pq.read_table(str(dataset.features)).to_pydict() == {
        "item_id": ["7", "007", "unclicked"],
        "category": [None, "5", "3"],
        "title": [None, "Red, warm coat", "New hat"],
        "price": [None, [9.5], None],
        "embedding": [None, [0.5, 2], [0, 1]],
    }
    kinds = {"category": "category", "title": "text", "price": "vector", "embedding": "vector"}
    assert dataset.manifest["features"]["columns"] == kinds


def test_the_fingerprint_covers_features_but_not_their_format(log, tmp_path):
    table = {
        "item_id": ["007", "unclicked"],
        "category": [5, 3],
        "title": ["Red, warm coat", "New hat"],
        "price": [9.5, None],
        "embedding": [[0.5, 2], [0, 1]],
    }
    pq.write_table(pa.table(table), tmp_path / "items.parquet")
    files = (
        tmp_path / "items.parquet",
        save(tmp_path / "a.csv", ITEMS),
        save(tmp_path / "b.csv", ITEMS.replace("hat", "cap")),
    )
    parquet, same, changed = (prepared(log, items=file).fingerprint for file in files)
    assert parquet == same != changed


def test_a_recbole_item_file_gives_text(log, tmp_path):
    items = save(tmp_path / "ml.item", 'item_id:token\tname:token_seq\tyear:token\n7\t"Toy" Story\t1995\n')
    assert pq.read_table(str(prepared(log, items=items).features)).to_pylist()[0] == {
        "item_id": "7",
        "name": '"Toy" Story',
        "year": "1995",
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("item_id,brand\n7,a\n7,b\n", "item '7' has several rows"),
        ('item_id,v\n7,"[0.5, 1]"\n8,"[0.5, 1]"\n9,[0.5]\n', "item '9' .* another length"),
        ("item_id,price\n7,1.5\n8,2.5\n9,free\n", "item '9' .* no finite number"),
        ("item_id,brand\n7,a\n,b\n", "no item id"),
        ("item_id,brand\n7,a\n8,b,c\n", "wrong fields"),
        ("item_id,brand\n7.5,a\n", "describes none of the clicked items"),
        ("name,brand\nx,a\n", "no id column"),
        ("item_id\n7\n", "feature columns"),
    ],
)
def test_doubtful_features_are_refused(content, message, log, tmp_path):
    with pytest.raises(NarmError, match=f"items.csv.*{message}"):
        prepared(log, items=save(tmp_path / "items.csv", content))
