"""The package, installed outside the checkout, trains with its own presets."""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from benchmarks.hosts import ISOLATED, can_isolate
from tests.support.datasets import chain_sessions, write_log

SOURCES = ["narm_dist", "configs", "pyproject.toml", "README.md"]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("checkout")
    for name in SOURCES:
        source = pytestconfig.rootpath / name
        if source.is_dir():
            shutil.copytree(
                source, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copy(source, folder)
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.com commit -qm test"):
        subprocess.check_call(["git", *command.split()], cwd=folder)
    return folder


def install(source, target):
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.check_call([*pip, "--no-compile", "--target", target, source])
    return {path.relative_to(target): path.read_bytes() for path in (target / "narm_dist").rglob("*.*")}


def test_the_wheel_and_a_git_url_install_the_same_package_and_it_trains(checkout, tmp_path):
    subprocess.check_call([sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path], cwd=checkout)
    assert install(next(tmp_path.glob("*.whl")), tmp_path / "wheel") == install(
        f"git+file://{checkout}", tmp_path / "git"
    )

    environment = os.environ | {"PYTHONPATH": str(tmp_path / "wheel")}
    where = subprocess.check_output(
        [sys.executable, "-c", "import narm_dist; print(narm_dist)"], cwd=tmp_path, env=environment
    )
    assert str(tmp_path / "wheel") in where.decode()
    write_log(tmp_path / "log.parquet", chain_sessions(300, 53))
    train = ["train", "log.parquet", "--out", "run", "--config", "narm-global", "--set", "train.epochs=1"]
    command = [tmp_path / "wheel/bin/narm", *train]
    if can_isolate():  # then the installation and the home folder are read-only, even for root
        (tmp_path / "home").mkdir()
        environment |= {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}
        for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"):
            environment.pop(name, None)
        lock = 'ip link set lo up; for f in wheel home; do mount --bind -o ro $f $f; done; exec "$@"'
        command = [*ISOLATED, "sh", "-ec", lock, "sh", *command]
    subprocess.check_call(command, cwd=tmp_path, env=environment)
    assert json.loads((tmp_path / "run/model/model.json").read_text())["config"]["model"]["form"] == "global"
    assert not can_isolate() or list(tmp_path.glob("narm-cache-*/numba/*/*.nbi"))


def test_every_lower_bound_is_the_locked_version_and_all_files_name_one_python(pytestconfig):
    root = pytestconfig.rootpath
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    lines = [line for line in (root / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    locked = {pin.name: str(pin.specifier).removeprefix("==") for pin in map(Requirement, lines)}
    extras = [text for group in project["optional-dependencies"].values() for text in group]
    for needed in map(Requirement, project["dependencies"] + extras):
        bounds = [rule.version for rule in needed.specifier if rule.operator == ">="]
        assert needed.name == project["name"] or bounds == [locked[needed.name]], needed
    python = (root / ".python-version").read_text().strip()
    assert project["requires-python"] == f"=={python}.*"
    assert f"FROM python:{python}-" in (root / "cluster/Dockerfile").read_text()
