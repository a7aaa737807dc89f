"""The fleet and daemon dashboards.

No query interpolates an engine id. Filtering uses Grafana's ad hoc filter, which escapes ids.
"""

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models.common import BigValueColorMode, DataSourceRef
from grafana_foundation_sdk.models.dashboard import DataTransformerConfig, Threshold
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from deploy.generate.rules import HELD_ALERTS_METRIC, HELD_SILENCE_METRIC, SILENCE_THRESHOLD_DAYS

DATA_SOURCE_UID = "stream-monitor-prometheus"
PROMETHEUS = DataSourceRef("prometheus", DATA_SOURCE_UID)
MAX_ENGINES_PER_PANEL = 20  # engines in a chart or a table
HIDDEN_COLUMNS = ("Time", "__name__", "job", "partition")


def _build_query(query: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id("A").datasource(PROMETHEUS).expr(query)


def _build_stat_panel(title: str, query: str, color: str = "text") -> stat.Panel:
    """Show the value of `query`, in `color` if it is at least 1."""
    steps = [Threshold(value=None, color="text"), Threshold(value=1, color=color)]
    return (
        stat.Panel()
        .title(title)
        .datasource(PROMETHEUS)
        .with_target(_build_query(f"{query} or vector(0)").instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().steps(steps))
        .color_mode(BigValueColorMode.VALUE)
        .decimals(0)
        .span(6)
        .height(4)
    )


def _build_table_panel(
    title: str, query: str, value_heading: str | None = None, unit: str = "none"
) -> table.Panel:
    """`value_heading` names the value column. If it is None, that column is hidden."""
    hidden = dict.fromkeys(HIDDEN_COLUMNS, True) | {"Value": value_heading is None}
    columns = {"excludeByName": hidden, "renameByName": {"Value": value_heading or ""}}
    return (
        table.Panel()
        .title(title)
        .datasource(PROMETHEUS)
        .with_target(_build_query(query).instant().format(PromQueryFormat.TABLE))
        .with_transformation(DataTransformerConfig(id_val="organize", options=columns))
        .unit(unit)
        .no_value("None")
        .filterable(True)
        .span(12)
        .height(9)
    )


def _build_chart_panel(
    title: str, query: str, legend: str, unit: str = "short"
) -> timeseries.Panel:
    return (
        timeseries.Panel()
        .title(title)
        .datasource(PROMETHEUS)
        .with_target(_build_query(query).range().legend_format(legend))
        .legend(common.VizLegendOptions().show_legend(True))
        .unit(unit)
        .span(12)
        .height(9)
    )


def _build_dashboard(
    name: str, start_time: str, *panels: stat.Panel | table.Panel | timeseries.Panel
) -> dashboard.Dashboard:
    builder = (
        dashboard.Dashboard(f"stream-monitor: {name}")
        .uid(f"stream-monitor-{name}")
        .description("The output of stream-monitor is advisory.")
        .tags(["stream-monitor"])
        .timezone("utc")
        .time(start_time, "now")
        .refresh("1m")
        .with_variable(dashboard.AdHocVariable("filter").label("Filter").datasource(PROMETHEUS))
    )
    for panel_id, panel in enumerate(panels, start=1):
        builder.with_panel(panel.id(panel_id))
    return builder


def _aggregate_by_engine(metric: str) -> str:
    """Aggregate `metric` to one series per engine, regardless of which worker exports it."""
    return f"max by (engine_type, engine_id) (stream_monitor_engine_{metric})"


def _select_lowest_engines(metric: str) -> str:
    """Select the engines whose `metric` is lowest at the end of the time range."""
    final_values = _aggregate_by_engine(f"{metric} @ end()")
    return f"{_aggregate_by_engine(metric)} and bottomk({MAX_ENGINES_PER_PANEL}, {final_values})"


def _count_engines_at_level(level: str) -> str:
    return f'count(group by (engine_type, engine_id) ({HELD_ALERTS_METRIC}{{level="{level}"}}))'


def build_fleet_dashboard() -> dashboard.Dashboard:
    last_seen = _aggregate_by_engine("last_seen_timestamp_seconds")
    engine_legend = "{{engine_id}} ({{engine_type}})"
    return _build_dashboard(
        "fleet",
        "now-24h",
        _build_stat_panel(
            "Engines", "sum(max by (engine_type, partition) (stream_monitor_engines))"
        ),
        _build_stat_panel("With an urgent alert", _count_engines_at_level("urgent"), "red"),
        _build_stat_panel("With a warning", _count_engines_at_level("warning"), "orange"),
        _build_stat_panel(
            f"Silent for {SILENCE_THRESHOLD_DAYS} days", f"count({HELD_SILENCE_METRIC})", "orange"
        ),
        _build_table_panel("Alerts that are not closed", HELD_ALERTS_METRIC).span(24),
        _build_chart_panel(
            "Least life left: median, in cycles",
            _select_lowest_engines("life_cycles"),
            engine_legend,
        ),
        _build_chart_panel(
            "Least EGT margin", _select_lowest_engines("egt_margin_kelvin"), engine_legend, "kelvin"
        ),
        _build_table_panel(
            "Least life left: lower end of the 90% range",
            f"sort(bottomk({MAX_ENGINES_PER_PANEL}, {_aggregate_by_engine('life_low_cycles')}))",
            "Cycles",
        ),
        _build_table_panel(
            "Longest without a reading",
            f"sort_desc(topk({MAX_ENGINES_PER_PANEL}, time() - {last_seen}))",
            "For",
            "s",
        ),
    )


def _sum_rates(metric: str, labels: str) -> str:
    return f"sum by ({labels}) (rate({metric}[$__rate_interval]))"


def build_daemon_dashboard() -> dashboard.Dashboard:
    stage_metric = "stream_monitor_stage_duration_seconds"
    job_selector = '{job="stream-monitor"}'
    type_legend, worker_legend = "{{engine_type}}", "{{instance}}"
    return _build_dashboard(
        "daemon",
        "now-3h",
        _build_stat_panel("Workers up", f"sum(up{job_selector})", "green"),
        _build_stat_panel("Workers down", f"count(up{job_selector} == 0)", "red"),
        _build_stat_panel("Partitions owned", "count(stream_monitor_engines)"),
        _build_stat_panel(
            "Engines without metrics", "sum(stream_monitor_engines_unexported)", "orange"
        ),
        _build_chart_panel(
            "Readings a second",
            _sum_rates("stream_monitor_readings_total", "engine_type, outcome"),
            type_legend + " {{outcome}}",
        ),
        _build_chart_panel(
            "Rejects a second",
            _sum_rates("stream_monitor_rejects_total", "engine_type, reason"),
            type_legend + " {{reason}}",
        ),
        _build_chart_panel(
            "Lag, in messages",
            "sum by (engine_type) (stream_monitor_consumer_lag_messages)",
            type_legend,
        ),
        _build_chart_panel(
            "Oldest checkpoint",
            "max by (engine_type) (stream_monitor_checkpoint_age_seconds)",
            type_legend,
            "s",
        ),
        _build_chart_panel(
            "Engines that wait for a replay",
            "sum by (engine_type) (stream_monitor_engines_awaiting_replay)",
            type_legend,
        ),
        _build_chart_panel(
            "Replayed readings a second",
            _sum_rates("stream_monitor_replayed_readings_total", "engine_type"),
            type_legend,
        ),
        _build_chart_panel(
            "A batch's time in each stage, 99th percentile",
            f"histogram_quantile(0.99, {_sum_rates(f'{stage_metric}_bucket', 'stage, le')})",
            "{{stage}}",
            "s",
        ),
        _build_chart_panel(
            "Time in each stage",
            _sum_rates(f"{stage_metric}_sum", "stage"),
            "{{stage}}",
            "percentunit",
        ),
        _build_chart_panel(
            "CPU",
            _sum_rates(f"process_cpu_seconds_total{job_selector}", "instance"),
            worker_legend,
            "percentunit",
        ),
        _build_chart_panel(
            "Memory", f"process_resident_memory_bytes{job_selector}", worker_legend, "bytes"
        ),
        _build_table_panel("Bundles", "stream_monitor_bundle_info").span(24),
    )
