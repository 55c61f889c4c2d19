import json
import re
import subprocess

import jsonschema
import kubernetes_validate
import pytest
import ray.autoscaler
import yaml

from benchmarks.servers import ROOT
from narm_dist.config import load_config, parse_setting
from narm_dist.runtime.job import worker_range
from narm_dist.runtime.monitoring import USUAL_PORT, Metrics
from tests.support.programs import need

CLUSTER = ROOT / "cluster"


@pytest.mark.parametrize(
    "check", ["check config cluster/prometheus.yml", "test rules tests/cluster/alert_cases.yml"]
)
def test_promtool_accepts(check):
    need("promtool")
    result = subprocess.run(["promtool", *check.split()], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_a_case_in_which_it_fires():
    rules = yaml.safe_load((CLUSTER / "alerts.yml").read_text())["groups"][0]["rules"]
    tests = yaml.safe_load((ROOT / "tests/cluster/alert_cases.yml").read_text())["tests"]
    firing = {case["alertname"] for test in tests for case in test["alert_rule_test"] if "exp_alerts" in case}
    assert firing == {rule["alert"] for rule in rules}


def test_the_alerts_and_the_docs_name_the_metrics_that_are_served():
    families = Metrics(load_config()).registry.collect()
    served = {family.name + "_total" * (family.type == "counter") for family in families}
    assert set(re.findall(r"narm_\w+", (CLUSTER / "alerts.yml").read_text())) <= served
    assert set(re.findall(r"`(narm_\w+)", (ROOT / "docs/monitoring.md").read_text())) == served


def test_the_launcher_file_fits_rays_schema():
    with open(f"{ray.autoscaler.__path__[0]}/ray-schema.json") as schema:  # noqa: PTH123
        validator = jsonschema.Draft7Validator(json.load(schema))
    config = yaml.safe_load((CLUSTER / "aws-spot.yaml").read_text())
    assert not list(validator.iter_errors(config)) and not validator.is_valid(config | {"max_worker": 8})


def test_the_ray_jobs_pods_and_service_fit_kubernetes_schemas_and_its_settings_are_ours():
    job, service = yaml.safe_load_all((CLUSTER / "rayjob.yaml").read_text())
    cluster = job["spec"]["rayClusterSpec"]
    pods = [group["template"] for group in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]]
    for resource in [service, *({"apiVersion": "v1", "kind": "Pod", "metadata": {}} | pod for pod in pods)]:
        kubernetes_validate.validate(resource, kubernetes_validate.utils.latest_version(), strict=True)
    variables = yaml.safe_load(job["spec"]["runtimeEnvYAML"])["env_vars"]
    config = load_config(settings=dict(map(parse_setting, variables["NARM_SET"].split())))
    assert config.metrics.port == USUAL_PORT == service["spec"]["ports"][0]["port"]
    assert worker_range(variables["NARM_WORKERS"])[1] == cluster["workerGroupSpecs"][0]["maxReplicas"]
    assert cluster["rayVersion"] == ray.__version__
