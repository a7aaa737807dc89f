// The trends of an engine, next to those of a partner: another engine on the same aircraft.

import { useMemo } from "preact/hooks";
import { EngineLink, Muted, Section, Select, html } from "components";
import { useEngineData } from "data_source";
import { formatCount, formatInstallation, formatInteger, formatPhase } from "formatting";
import { findCurrentPartners } from "partners";
import { EMPTY_SERIES, findDefaultSeries, hasCounterReset, hasJudgedFlights, listColumnNames } from "time_series";
import {
  buildDataset, renderDeltaCharts, renderDivergenceCharts, renderHealthCharts, renderLifeCharts, renderMarginCharts, renderRawValueCharts,
} from "trend_charts";

const SERIES_OMITTED_TEXT = "This file has no room for this engine's trends: it keeps those of the worst engines. " +
  "Analyze fewer engines, or use stream-monitor serve.";
const CHART_HELP_TEXT = "Dashed lines mark maintenance, and solid lines where an alert opened. " +
  "Drag or pinch to zoom; or use ← → + − on a chart.";

const formatPhaseSetting = ({ phase }) => phase ?? "(none)";

/** `entries` has the engine and then its partner, each as { engine, data }. */
function renderChartGrids(entries, series, settings) {
  const [{ engine, data }] = entries;
  const buildDatasets = ({ phase }, source = "series", shown = entries) =>
    shown.map((entry) => {
      const phaseSeries = entry.data[source]?.find((other) => other.phase === phase) ?? EMPTY_SERIES;
      return buildDataset(entry.engine, entry.data.detail, phaseSeries, settings);
    });
  const datasets = buildDatasets(series);
  const marginSeries = [series, ...data.series].find(({ columns }) => columns.has("margin")) ?? series;
  const divergence = buildDatasets(series, "divergence", entries.slice(0, 1));
  const listSensors = (dataset, kind) =>
    listColumnNames(dataset.series, kind).sort((a, b) => (b === engine.type.egt) - (a === engine.type.egt)); // EGT first
  const renderGrid = (title, layout, ...charts) =>
    charts.flat().length > 0 && html`<div key=${title}><h3>${title}</h3><div class="charts ${layout}">${charts.flat()}</div></div>`;
  const sensorLayout = entries.length > 1 ? "two-columns" : "";
  return [
    renderGrid("Margin and life", "two-columns", renderMarginCharts(buildDatasets(marginSeries)), renderLifeCharts(datasets)),
    renderGrid("Component health", "two-columns", renderHealthCharts(datasets, "efficiency"), renderHealthCharts(datasets, "flow")),
    renderGrid("Divergence from the aircraft's other engines", "", renderDivergenceCharts(divergence, listSensors(divergence[0], "delta"), settings)),
    renderGrid("Deltas from the engine's baseline", sensorLayout, renderDeltaCharts(datasets, listSensors(datasets[0], "delta"), settings)),
    renderGrid("Raw values", sensorLayout, renderRawValueCharts(datasets, listSensors(datasets[0], "value"))),
  ];
}

export function UnjudgedPhases({ allSeries }) {
  return allSeries.filter((series) => !hasJudgedFlights(series)).map(({ phase, flightCounts }) => {
    const readings = formatCount(flightCounts.reduce((sum, count) => sum + count), "reading");
    const subject = phase === null ? "Readings with no phase are" : `The phase ${phase} is`;
    return html`<p class="card lead warning">${subject} never judged: the model could use none of ${readings}, so a fault there would go unseen.</p>`;
  });
}

function TrendCharts({ fleet, engine, data, route, updateSettings }) {
  const partners = findCurrentPartners(fleet, engine);
  const partner = route.has("alone") ? null : (partners.find((other) => other.engine_id === route.get("partner")) ?? partners[0]);
  const partnerData = useEngineData(partner);
  const series = data.series.find((phaseSeries) => formatPhaseSetting(phaseSeries) === route.get("phase")) ?? findDefaultSeries(data.series);
  const byTime = series.hasTimes && (route.get("axis") ?? (hasCounterReset(series) && "date")) === "date";
  const settings = { byTime, inPercent: route.has("percent"), canWrite: fleet.canWrite };
  const grids = useMemo(() => {
    if (partner && !partnerData) return html`<${Muted}>Loading…<//>`;
    const entries = [{ engine, data }, ...(partner ? [{ engine: partner, data: partnerData }] : [])];
    return renderChartGrids(entries, series, settings);
  }, [data, partnerData, series, JSON.stringify(settings)]);

  const partnerOptions = partners.map((other) => [other.engine_id, `${other.engine_id} (${formatInstallation(other)})`]);
  return html`
    <div class="controls">
      ${data.series.length > 1 && html`
        <${Select} label="Phase" value=${formatPhaseSetting(series)} onSelect=${(phase) => updateSettings({ phase })}
          options=${data.series.map((phaseSeries) => [formatPhaseSetting(phaseSeries), formatPhase(phaseSeries.phase)])} />`}
      ${series.hasTimes && html`
        <${Select} label="Against" options=${[["cycle", "Cycle"], ["date", "Date"]]} value=${byTime ? "date" : "cycle"}
          onSelect=${(axis) => updateSettings({ axis })} />`}
      ${engine.type.isKnown && html`
        <${Select} label="Deltas in" options=${[[null, "Units"], [1, "Per cent"]]} value=${settings.inPercent ? 1 : null}
          onSelect=${(percent) => updateSettings({ percent })} />`}
      ${partners.length > 0 && html`
        <${Select} label="Other wing" options=${[...partnerOptions, [null, "Hide"]]} value=${partner?.engine_id ?? null}
          onSelect=${(id) => updateSettings({ partner: id, alone: id === null ? 1 : null })} />`}
      ${partner && html`<span>Open <${EngineLink} engine=${partner} /></span>`}
    </div>
    ${series.phase !== null && html`<p class="print-only">Phase: ${series.phase}</p>`}
    <p class="muted screen-only">${CHART_HELP_TEXT}${fleet.canWrite && " To void a bad reading, click it."}</p>
    ${series.groupedFlightCount > 0 && html`
      <${Muted}>The oldest ${formatInteger(series.groupedFlightCount)} flights are drawn in groups, each by its highest and lowest value.<//>`}
    ${!engine.type.isKnown && html`<${Muted}>Units are not shown, since this type's bundle was not given with --engine-type.<//>`}
    ${grids}`;
}

export function Trends(props) {
  const { series } = props.data;
  const missingText = series ? series.length === 0 && "No reading has been assessed." : SERIES_OMITTED_TEXT;
  return html`<${Section} title="Trends">${missingText ? html`<${Muted}>${missingText}<//>` : html`<${TrendCharts} ...${props} />`}<//>`;
}
