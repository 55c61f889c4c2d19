"""Paths, and folders that appear whole or not at all."""

import re

import pytest

from narm_dist.errors import NarmError
from narm_dist.staging import Kind, staged
from narm_dist.storage import locate, names_in, write_file

THINGS = Kind("a folder of things", "filling", re.compile(r"thing|things\.json"))


@pytest.mark.parametrize("scheme", ["s3a", "s3n", "S3"])
def test_hadoops_names_for_s3_are_s3(scheme):
    assert str(locate(f"{scheme}://shop/a b/c")) == "s3://shop/a b/c"


@pytest.mark.parametrize("form", ["file://{}", "file:{}", "file://localhost{}", "{}"])
def test_a_file_url_is_a_local_path(form, tmp_path):
    assert locate(form.format(tmp_path / "12:30/a")) == locate(tmp_path) / "12:30" / "a"


@pytest.mark.parametrize(
    "path", ["gs://shop/logs", "hdfs://name/logs", "abfss://a@b/c", "dbfs:/mnt", "https://a.invalid/b"]
)
def test_another_scheme_is_named(path):
    with pytest.raises(NarmError, match=f"local or s3://, not {path.partition(':')[0]}://"):
        locate(path)


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_a_second_writer_of_a_new_folder_is_refused_and_deletes_nothing(place, s3, tmp_path):
    out = locate(tmp_path / "out" if place == "disk" else "s3://shop/contested")
    with staged(out, THINGS) as first:
        write_file(first.folder / "thing", b"the first one's")
        with pytest.raises(NarmError, match="Another process is filling"), staged(out, THINGS):
            pytest.fail("both are writing")
        first.finish("things.json", {})
    assert sorted(names_in(out)) == ["thing", "things.json"]


def test_a_writer_that_was_taken_for_dead_neither_finishes_nor_cleans_up(s3):
    out = locate("s3://shop/taken-over")
    with pytest.raises(NarmError, match="no longer holds"), staged(out, THINGS) as paused:
        write_file(out / ".lease-2", b'{"token": "another"}')
        write_file(out / "thing", b"the second one's")
        paused.finish("things.json", {})
    assert "things.json" not in names_in(out) and (out / "thing").read_bytes() == b"the second one's"
