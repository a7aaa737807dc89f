// The charts of one quantity, for an engine and optionally its partner.

import { Chart, computeExtent, padRange } from "chart";
import { Muted, html } from "components";
import { getEngineKey } from "data_source";
import { formatAlertTitle, formatFiveDigits, formatIdentifier, formatUnit, joinText } from "formatting";
import { computeEwma, listColumnNames, locateInTime } from "time_series";
import { VoidReadingButton } from "write_forms";

const EWMA_RESET_EVENTS = ["wash", "shop_visit", "sensor_change"];
export const PALETTE_SIZE = 7; // of the CSS variables --series-0 and following
const TIME_TOLERANCE_SECONDS = 30; // of a flight's quantized time

/** Returns one engine's `series` sorted along the chosen axis, with its events and alerts placed there. */
export function buildDataset(engine, { events, alerts }, series, { byTime, canWrite }) {
  const positions = byTime ? series.times : series.cycles;
  const order = [...positions.keys()].filter((row) => Number.isFinite(positions[row])).sort((a, b) => positions[a] - positions[b]);
  const sortRows = (values) => order.map((row) => values[row]);
  const computeX = (message) => (byTime ? locateInTime(message, series) : message.cycle);
  const maintenance = events.filter(({ event }) => event !== "void");
  const markers = [
    ...maintenance.map((event) => ({ x: computeX(event), label: formatIdentifier(event.event), color: "event" })),
    ...alerts.map(({ alert, changes }) => ({ x: computeX(changes[0]), label: formatAlertTitle(alert), color: alert.level })),
  ];
  const resets = maintenance.filter(({ event }) => EWMA_RESET_EVENTS.includes(event));
  const [cycles, flightCounts] = [sortRows(series.cycles), sortRows(series.flightCounts)];
  const pickRow = (row) =>
    flightCounts[row] === 1 && html`<${VoidReadingButton} engine=${engine} cycle=${cycles[row]} phase=${series.phase} />`;
  return {
    engine, series, alerts, byTime, sortRows, flightCounts,
    x: sortRows(positions),
    markers: markers.filter(({ x }) => Number.isFinite(x)).sort((a, b) => a.x - b.x),
    resets: resets.map((event) => computeX(event) + (byTime ? TIME_TOLERANCE_SECONDS : 0)),
    pickRow: canWrite ? pickRow : null,
  };
}

/** Returns the raw points and, if `isSmoothed`, their EWMA. Every value is multiplied by `scale`. */
function buildMeasuredLines(dataset, columnName, { scale = 1, isSmoothed = true } = {}) {
  const column = dataset.series.columns.get(columnName);
  if (!column) return null;
  const readValues = (values) => dataset.sortRows(values).map((value) => value && value * scale);
  const makeScatter = (label, values) => ({ label, data: readValues(values), color: isSmoothed ? "raw" : "accent", isScatter: true });
  const lines = column.maximum
    ? [makeScatter("Highest", column.maximum), makeScatter("Lowest", column.minimum)]
    : [makeScatter("Raw", column.mean)];
  if (isSmoothed) {
    const data = computeEwma(readValues(column.mean), dataset.x, dataset.flightCounts, dataset.resets);
    lines.push({ label: "Smoothed", data, color: "accent" });
  }
  return { lines };
}

/** Renders a chart for each of `datasets`, with a shared y range. `buildSpec` returns null for one with no values. */
function renderChartRow(title, datasets, buildSpec) {
  const specs = datasets.map((dataset) => (dataset.x.length > 0 ? buildSpec(dataset) : null));
  if (!specs[0]) return [];
  const isPaired = datasets.length > 1;
  const yRange = isPaired ? computeExtent(specs.flatMap((spec) => spec?.lines.map(({ data }) => data) ?? [])) : null;
  return datasets.map((dataset, i) => {
    const { engine, x, markers, byTime, pickRow } = dataset;
    const caption = isPaired ? `${title} · ${engine.engine_id}` : title;
    if (!specs[i]) return html`<figure key=${caption} class="card"><figcaption>${caption}</figcaption><${Muted}>No values.<//></figure>`;
    // The range includes what happened after the last flight, such as a shop visit.
    const listXBounds = (plotted) => [plotted.x[0], plotted.x.at(-1), Math.max(plotted.markers.at(-1)?.x, plotted.x[0])];
    const xRange = padRange(computeExtent((byTime ? datasets : [dataset]).map(listXBounds)));
    const syncKey = byTime ? "time" : getEngineKey(engine);
    return html`<${Chart} key=${caption} title=${caption} spec=${{ ...specs[i], x, markers, byTime, pickRow, syncKey, xRange, yRange }} />`;
  });
}

export function renderMarginCharts(datasets) {
  const title = joinText(["EGT margin", datasets[0].engine.type.marginUnit], ", ");
  return renderChartRow(title, datasets, (dataset) => buildMeasuredLines(dataset, "margin"));
}

export function renderLifeCharts(datasets) {
  return renderChartRow("Life left with its 90% band, cycles", datasets, ({ series: { columns }, sortRows }) => {
    if (!columns.has("life")) return null;
    const makeLine = (label, name, width) => ({ label, data: sortRows(columns.get(name).mean), color: "accent", width });
    const lines = [makeLine("Median", "life", 2), makeLine("Low", "life_low", 0.5), makeLine("High", "life_high", 0.5)];
    return { lines, band: [3, 2] }; // uPlot's series indices of High and Low; index 0 is x
  });
}

/** `parameter` is "efficiency" or "flow". */
export function renderHealthCharts(datasets, parameter) {
  return renderChartRow(`${formatIdentifier(parameter)} change, %`, datasets, ({ series, sortRows }) => {
    const lines = listColumnNames(series, parameter).map((name, i) => ({
      label: name.toUpperCase(),
      data: sortRows(series.columns.get(`${parameter}:${name}`).mean),
      color: `series-${i % PALETTE_SIZE}`,
      width: 1.5,
    }));
    return lines.length > 0 ? { lines } : null;
  });
}

const formatSensorName = (sensor, { egt }) => (sensor === egt && sensor !== "EGT" ? `${sensor} (EGT)` : sensor);

/** With `inPercent`, a delta is relative to its sensor's value at the reference condition, if that is positive. */
export function renderDeltaCharts(datasets, sensors, { inPercent, prefix = "Δ" } = {}) {
  const { type } = datasets[0].engine;
  return sensors.flatMap((sensor) => {
    const reference = inPercent ? type.reference.get(sensor) : 0;
    const [scale, unit] = reference > 0 ? [100 / reference, "% of reference"] : [1, formatUnit(type.units.get(sensor))];
    const title = joinText([`${prefix} ${formatSensorName(sensor, type)}`, unit], ", ");
    return renderChartRow(title, datasets, (dataset) => buildMeasuredLines(dataset, `delta:${sensor}`, { scale }));
  });
}

export const renderDivergenceCharts = (datasets, sensors, settings) =>
  renderDeltaCharts(datasets, sensors, { ...settings, prefix: "Divergence of" });

/** A sensor's chart has the limit of each of its exceedances. */
export function renderRawValueCharts(datasets, sensors) {
  const { type } = datasets[0].engine;
  return sensors.flatMap((sensor) => {
    const title = joinText([`${formatSensorName(sensor, type)} as read`, formatUnit(type.units.get(sensor))], ", ");
    return renderChartRow(title, datasets, (dataset) => {
      const spec = buildMeasuredLines(dataset, `value:${sensor}`, { isSmoothed: false });
      const exceedances = dataset.alerts.filter(({ alert }) => alert.kind === "exceedance" && alert.subject === sensor);
      const limits = [...new Set(exceedances.map(({ alert }) => alert.evidence.limit))].filter(Number.isFinite);
      return spec && { ...spec, formatValue: formatFiveDigits, limits: limits.map((y) => ({ y, label: `Limit ${formatFiveDigits(y)}` })) };
    });
  });
}
