"""The files in deploy/, evaluated by Prometheus's promtool. Its input is YAML, of which JSON is a subset."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.helpers import require_tools

DEPLOY_DIRECTORY = Path(__file__).parents[3] / "deploy"

# Each gauge's alert, baseline value and anomalous value.
BASELINE_ALERTS = [
    ("mbc_mean_accuracy", "MbcAccuracyFell", 0.9, 0.5),
    ("mbc_surprise", "MbcRowsSurprising", 0, 8),
    ("mbc_missing_share", "MbcValuesMissing", 0.01, 0.3),
    ("mbc_unseen_share", "MbcValuesUnseen", 0.01, 0.3),
    ("mbc_commonest_prediction_share", "MbcPredictionsShifted", 0.4, 0.9),
]


@pytest.fixture
def run_promtool(tmp_path):
    require_tools([] if shutil.which("promtool") else ["promtool"])

    def run(command, document):
        path = tmp_path / "input.yml"
        path.write_text(json.dumps(document))
        process = subprocess.run(["promtool", command, "rules", path], capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr

    return run


@pytest.fixture
def assert_firing(run_promtool):
    def check(series, minute, expected_alerts):
        """Assert that exactly `expected_alerts` fire at `minute`. `series` maps selectors to one sample a minute."""
        query = {
            "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in expected_alerts],
        }
        input_series = [{"series": selector, "values": values} for selector, values in series.items()]
        test = {"interval": "1m", "input_series": input_series, "promql_expr_test": [query]}
        run_promtool("test", {"rule_files": [str(DEPLOY_DIRECTORY / "alerts.yml")], "tests": [test]})

    return check


def make_selector(metric, pod, service="tickets", partition=None):
    labels = f'job="mbc-stream", service="{service}", instance="{pod}:9464", pod="{pod}"'
    if partition is not None:
        labels += f', partition="{partition}"'
    return f"{metric}{{{labels}}}"


def make_pod_replacement(metric, old_value, new_value):
    """Return the series of a partition whose pod is replaced after an hour."""
    return {
        make_selector("up", "old"): "1x60 stale",
        make_selector("up", "new"): "_x61 1x90",
        make_selector(metric, "old", partition=0): f"{old_value}x60 stale",
        make_selector(metric, "new", partition=0): "_x61" + f" {new_value}" * 91,
    }


@pytest.mark.parametrize(("metric", "alert", "baseline", "anomaly"), BASELINE_ALERTS)
def test_change_during_pod_replacement_fires(assert_firing, metric, alert, baseline, anomaly):
    assert_firing(make_pod_replacement(metric, baseline, anomaly), 85, [alert])


def test_pod_replacement_without_a_change_fires_nothing(assert_firing):
    series = {}
    for metric, _, baseline, _ in BASELINE_ALERTS:
        series |= make_pod_replacement(metric, baseline, baseline)
    assert_firing(series, 85, [])


def test_labels_that_stop_during_pod_replacement_fire(assert_firing):
    series = make_pod_replacement("mbc_mean_accuracy", 0.9, "NaN")
    series |= make_pod_replacement("mbc_rows_since_label", 0, 5000)
    assert_firing(series, 130, ["MbcLabelsStopped"])


def test_accuracy_fall_in_one_partition_is_not_masked_by_the_others(assert_firing):
    series = make_pod_replacement("mbc_mean_accuracy", 0.9, 0.5)
    for index in range(1, 6):
        series[make_selector("mbc_mean_accuracy", "other", partition=index)] = "0.9x90"
        series[make_selector("mbc_mean_accuracy", f"other-{index}", f"service-{index}", partition=0)] = "0.9x90"
    assert_firing(series, 85, ["MbcAccuracyFell"])


@pytest.mark.parametrize(
    ("series", "expected_alerts"),
    [
        ({make_selector("up", "a"): "1x5 0x15"}, ["MbcDown"]),
        ({make_selector("up", "a"): "1x5 stale"}, ["MbcDown"]),
        ({}, ["MbcDown"]),
        ({make_selector("up", "a"): "1x5 stale", make_selector("up", "b", service="orders"): "1x20"}, ["MbcDown"]),
        ({make_selector("up", "a"): "1x5 stale", make_selector("up", "b"): "1x20"}, []),
    ],
    ids=["scrape fails", "last target leaves", "never discovered", "one deployment leaves", "scaled down"],
)
def test_down_alert_fires_unless_the_deployment_is_only_scaled_down(assert_firing, series, expected_alerts):
    assert_firing(series, 10, expected_alerts)


@pytest.mark.parametrize(
    ("values", "minute", "expected_alerts"),
    [
        ("0x60", 10, []),
        ("0x5 1x55", 10, ["MbcInternalErrors"]),
        ("0x5 1x55", 50, []),
        ("_x5 1x55", 10, ["MbcInternalErrors"]),
        ("_x5 1x55", 50, []),
    ],
    ids=["no error", "recent error", "old error", "error before the first scrape", "old error before the first scrape"],
)
def test_internal_error_fires_for_thirty_minutes(assert_firing, values, minute, expected_alerts):
    series = {make_selector("up", "a"): "1x60", make_selector("mbc_internal_errors_total", "a"): values}
    assert_firing(series, minute, expected_alerts)


def test_dashboard_queries_are_valid_promql(run_promtool):
    dashboard = json.loads((DEPLOY_DIRECTORY / "dashboard.json").read_text().replace("$__rate_interval", "1m"))
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    rules = [{"record": f"query_{index}", "expr": query} for index, query in enumerate(queries)]
    assert rules
    run_promtool("check", {"groups": [{"name": "dashboard", "rules": rules}]})
