"""The rules in Grafana's provisioning format, without `policies`, to preserve the user's own."""

from grafana_foundation_sdk.builders import alerting, expr, prometheus
from grafana_foundation_sdk.models.alerting import RelativeTimeRange

from deploy.generate.dashboards import DATA_SOURCE_UID
from deploy.generate.rules import MONITOR_DOWN, RULE_GROUPS, AlertingRule

GRAFANA_FOLDER = "stream-monitor"
API_ONLY_FIELDS = ("folderUID", "orgID", "ruleGroup")  # a provisioning file sets these per group


def _convert_rule(rule: AlertingRule) -> dict[str, object]:
    series = prometheus.Dataquery().ref_id("A").expr(rule.query).instant()
    above_zero = expr.ExprTypeThresholdConditions().evaluator(
        expr.ExprTypeThresholdConditionsEvaluator().type("gt").params([0])
    )
    firing = expr.TypeThreshold().ref_id("B").expression("A").conditions([above_zero])
    grafana_rule = (
        alerting.Rule(rule.name)
        .uid(f"sm-{rule.name}")
        .with_query(
            alerting.Query("A")
            .datasource_uid(DATA_SOURCE_UID)
            .relative_time_range(RelativeTimeRange(600, 0))
            .model(series)
        )
        .with_query(alerting.Query("B").datasource_uid("__expr__").model(firing))
        .condition("B")
        .for_val(rule.pending_period)
        .no_data_state("OK")
        # If a query fails, only MONITOR_DOWN reports it. The other rules keep their state.
        .exec_err_state("Error" if rule is MONITOR_DOWN else "KeepLast")
        .labels(rule.labels)
        .annotations(rule.annotations)
        .build()
    )
    return {
        name: value for name, value in grafana_rule.to_json().items() if name not in API_ONLY_FIELDS
    }


def build_provisioning_config() -> dict[str, object]:
    groups = [
        {
            "name": name,
            "folder": GRAFANA_FOLDER,
            "interval": "30s",
            "rules": list(map(_convert_rule, rules)),
        }
        for name, rules in RULE_GROUPS.items()
    ]
    return {"apiVersion": 1, "groups": groups}
