// The alert view: the ranked causes, the observed and expected deltas, and the inspection checklist.

import { useMemo } from "preact/hooks";
import { AlertSummary, Bar, Chip, CycleAndTime, EngineLink, Muted, Section, Table, View, html } from "components";
import { dataSource, getEngineKey, useEngineData, useResource } from "data_source";
import {
  SEVERITY_LABELS, appendUnit, formatAlertTitle, formatCause, formatCount, formatFiveDigits, formatIdentifier, formatInteger,
  formatProbability, formatSignedNumber, parseTime,
} from "formatting";
import { getInspections } from "inspections";
import { findPastPartners } from "partners";
import { buildEngineHash, buildViewHash } from "routing";
import { EMPTY_SERIES, SECONDS_PER_DAY, findDefaultSeries, hasCounterReset, locateInTime } from "time_series";
import { buildDataset, renderDeltaCharts, renderDivergenceCharts, renderLifeCharts, renderMarginCharts, renderRawValueCharts } from "trend_charts";
import { AcknowledgeButton } from "write_forms";
import { RecentWrites } from "writes_view";

const MAX_DELTA_CHARTS = 3;
// Probabilities that sum to more than this indicate concurrent causes, and not just rounding.
const CONCURRENT_CAUSES_THRESHOLD = 1.05;
// Two engines' alerts on one shift can open this far apart, because each needs its own evidence.
const SHARED_ALERT_SECONDS = 14 * SECONDS_PER_DAY;

function CausesTable({ causes }) {
  const columns = [
    { name: "Cause", render: ({ cause }) => formatCause(cause) },
    { name: "Probability", render: ({ probability }) => formatProbability(probability) },
    { name: "", render: ({ probability }) => html`<${Bar} end=${probability} />` },
  ];
  const totalProbability = causes.reduce((sum, { probability }) => sum + probability, 0);
  return html`
    <${Section} title="Likely causes">
      <${Table} columns=${columns} rows=${causes} />
      ${totalProbability > CONCURRENT_CAUSES_THRESHOLD && html`<${Muted}>More than one cause can be present.<//>`}
    <//>`;
}

/** Sorts `deltas` by descending magnitude, in units of each sensor's `noise` where that is known. */
function rankDeltas(deltas, { noise }) {
  const rows = Object.entries(deltas).map(([sensor, { seen, expected, unit }]) => {
    const magnitude = Math.max(Math.abs(seen), Math.abs(expected ?? 0));
    return { sensor, seen, expected, unit, scale: noise.get(sensor) || magnitude || 1, magnitude };
  });
  return rows.sort((a, b) => b.magnitude / b.scale - a.magnitude / a.scale);
}

function DeltasTable({ rows, cycle }) {
  const hasExpectedValues = rows.some(({ expected }) => expected);
  const maxMagnitude = Math.max(...rows.map(({ magnitude, scale }) => magnitude / scale)) || 1;
  const formatValue = (value, unit) => (value == null ? "–" : appendUnit(formatSignedNumber(value), unit));
  const renderBar = (value, scale, className) => html`<${Bar} class=${className} start=${0.5} end=${0.5 + value / scale / maxMagnitude / 2} />`;
  const columns = [
    { name: "Sensor", render: ({ sensor }) => sensor },
    { heading: html`<span class="number"><i class="swatch" />Seen</span>`, render: ({ seen, unit }) => formatValue(seen, unit) },
    {
      heading: html`<span class="number"><i class="swatch expected" />Expected</span>`,
      render: ({ expected, unit }) => formatValue(hasExpectedValues ? expected : null, unit),
    },
    { name: "Fall | rise", render: ({ seen, expected, scale }) => [renderBar(seen, scale, ""), renderBar(expected, scale, "expected")] },
  ];
  return html`<${Section} title="Deltas seen and expected, at cycle ${formatInteger(cycle)}"><${Table} columns=${columns} rows=${rows} /><//>`;
}

function EvidenceTable({ evidence: { unit, ...evidence } }) {
  const formatValue = (name, value) => {
    if (name === "severity") return SEVERITY_LABELS[value] ?? value;
    if (typeof value === "number") return name.endsWith("cycle") ? formatInteger(value) : appendUnit(formatFiveDigits(value), unit);
    if (Array.isArray(value)) return value.join(", ");
    return typeof value === "object" ? JSON.stringify(value) : String(value).replaceAll("_", " ");
  };
  const rows = Object.entries(evidence).filter(([, value]) => value !== null);
  const columns = [{ render: ([name]) => formatIdentifier(name) }, { render: ([name, value]) => formatValue(name, value) }];
  return rows.length > 0 && html`<${Section} title="Evidence"><${Table} hideHeadings columns=${columns} rows=${rows} /><//>`;
}

/** Charts the subject of `alert`, and then the first of `rankedSensors`. */
function renderAlertCharts(engine, { detail, series: allSeries, divergence }, alert, rankedSensors, canWrite) {
  if (!allSeries?.length) return [];
  const buildDatasets = (series = findDefaultSeries(allSeries)) =>
    [buildDataset(engine, detail, series, { byTime: series.hasTimes && hasCounterReset(series), canWrite })];
  if (alert.kind === "rul") return renderLifeCharts(buildDatasets());
  if (alert.subject === "egt_margin") return renderMarginCharts(buildDatasets(allSeries.find(({ columns }) => columns.has("margin"))));
  const subject = alert.subject === "egt_rise" ? engine.type.egt : alert.subject;
  if (alert.kind === "exceedance") {
    const sign = alert.evidence.side === "low" ? -1 : 1;
    const findPeak = ({ columns }) => (columns.get(`value:${subject}`)?.mean ?? []).reduce((peak, value) => Math.max(peak, sign * (value ?? NaN) || -Infinity), -Infinity);
    const datasets = buildDatasets(allSeries.reduce((worst, candidate) => (findPeak(candidate) > findPeak(worst) ? candidate : worst), findDefaultSeries(allSeries)));
    return [...renderRawValueCharts(datasets, [subject]), ...renderDeltaCharts(datasets, [subject])];
  }
  const isDivergence = "partners" in alert.evidence && divergence.length > 0;
  const datasets = buildDatasets(isDivergence ? findDefaultSeries(divergence) : undefined);
  const sensors = [...new Set([subject, ...rankedSensors])].filter((sensor) => datasets[0].series.columns.has(`delta:${sensor}`));
  return (isDivergence ? renderDivergenceCharts : renderDeltaCharts)(datasets, sensors.slice(0, MAX_DELTA_CHARTS));
}

/** Says whether `partner` had the alert of `history` too, while it was on the same aircraft. */
function PartnerCheck({ partner: { engine, installation, isCertain }, history: { alert, changes } }) {
  const detail = useResource(getEngineKey(engine), engine.updated_at, () => dataSource.loadDetail(engine));
  const openedTime = parseTime(changes[0].time);
  const isConcurrent = ([first, ...rest]) => {
    const startTime = parseTime(first.time);
    if (Number.isNaN(startTime - openedTime)) return first.cycle >= installation.first_cycle && first.cycle <= installation.last_cycle;
    const endTime = rest.at(-1)?.state === "closed" ? parseTime(rest.at(-1).time) : Infinity;
    return startTime <= openedTime + SHARED_ALERT_SECONDS && !(endTime < openedTime - SHARED_ALERT_SECONDS);
  };
  const isShared = detail?.alerts?.some((other) => other.alert.kind === alert.kind && other.alert.subject === alert.subject && isConcurrent(other.changes));
  const finding = isShared
    ? "It had the same alert then, so suspect the aircraft's air data or the feed first."
    : `It had no such alert then${isCertain ? ", which points to this engine" : ""}.`;
  return html`
    <li>
      Compare <${EngineLink} engine=${engine} />, which ${isCertain ? "was" : "may have been"} on the other wing of ${installation.aircraft} at the onset.
      ${detail && ` ${finding}`}
    </li>`;
}

function Checklist({ fleet, engine, history, allSeries }) {
  const { alert, changes: [opened] } = history;
  const { onset, since_cycle: onsetCycle, partners: comparedIds } = alert.evidence;
  const flight = onset === "sudden" && onsetCycle != null ? { cycle: onsetCycle } : opened;
  const time = locateInTime(flight, allSeries?.find(({ hasTimes }) => hasTimes) ?? EMPTY_SERIES) || parseTime(opened.time);
  const isComparable = (alert.kind === "fault" || alert.subject === "egt_rise") && !comparedIds;
  const partners = isComparable ? findPastPartners(fleet, engine, flight.cycle, time) : [];
  return html`
    <${Section} title="What to inspect">
      <ol class="card checks">
        ${partners.map((partner) => html`<${PartnerCheck} partner=${partner} history=${history} />`)}
        ${getInspections(alert).map((text) => html`<li>${text}</li>`)}
      </ol>
    <//>`;
}

const HISTORY_COLUMNS = [
  { name: "When", render: ({ cycle, time }) => html`<${CycleAndTime} cycle=${cycle} time=${time} />` },
  { name: "State", render: ({ state, level }) => `${formatIdentifier(state)}, ${level}` },
  { name: "Summary", isWide: true, render: ({ summary, note }) => html`${summary}${note && html`<small>${note}</small>`}` },
];

function AlertBody({ fleet, engine, data, history }) {
  const { alert, changes } = history;
  const { causes = [], deltas = {}, ...evidence } = alert.evidence;
  const { state } = changes.at(-1);
  const rankedDeltas = rankDeltas(deltas, engine.type);
  const rankedSensors = rankedDeltas.map(({ sensor }) => sensor);
  const charts = useMemo(() => renderAlertCharts(engine, data, alert, rankedSensors, fleet.canWrite), [data, alert]);
  const age = engine.cycle - alert.cycle;
  const evidenceTable = html`<${EvidenceTable} evidence=${evidence} />`;
  return html`
    <p class="card lead ${state === "closed" ? state : alert.level}">
      <${Chip} level=""><b>${formatIdentifier(alert.level)}</b>, ${state}<//><${AlertSummary} alert=${alert} />
      ${age > 0 && html`<small>The engine has flown ${formatCount(age, "cycle")} since. <a href=${buildEngineHash(engine)}>See its latest figures.</a></small>`}
    </p>
    ${fleet.canWrite && state === "open" && html`<div class="controls"><${AcknowledgeButton} engine=${engine} alert=${{ ...alert, state }} /></div>`}
    <${RecentWrites} fleet=${fleet} engine=${engine} />
    <div class="columns">
      <div>
        ${causes.length > 0 && html`<${CausesTable} causes=${causes} />`}
        <${Checklist} fleet=${fleet} engine=${engine} history=${history} allSeries=${data.series} />
        ${rankedDeltas.length > 0 && evidenceTable}
      </div>
      ${rankedDeltas.length > 0 ? html`<${DeltasTable} rows=${rankedDeltas} cycle=${alert.cycle} />` : evidenceTable}
    </div>
    ${charts.length > 0 && html`<${Section} title="Trend"><div class="charts ${charts.length < 3 ? "two-columns" : ""}">${charts}</div><//>`}
    <${Section} title="History"><${Table} responsive columns=${HISTORY_COLUMNS} rows=${changes.toReversed()} /><//>
    <${Muted}>Alert id: <code>${alert.id}</code><//>`;
}

export function AlertView({ fleet, engine, route }) {
  const data = useEngineData(engine);
  const alertId = route.get("alert");
  const history = data?.detail.alerts.find(({ alert }) => alert.id === alertId);
  const alert = history?.alert ?? engine.alerts.find(({ id }) => id === alertId);
  const breadcrumbs = [html`<a href=${buildViewHash()}>Fleet</a>`, html`<a href=${buildEngineHash(engine)}>Engine ${engine.engine_id}</a>`];
  const missingText = data && !alert ? "This page has no such alert. A correction of the history may have withdrawn it." : "Loading…";
  return html`
    <${View} title="${alert ? `${formatAlertTitle(alert)} alert` : "Alert"} on engine ${engine.engine_id}" breadcrumbs=${breadcrumbs}>
      ${history ? html`<${AlertBody} ...${{ fleet, engine, data, history }} />` : html`<${Muted}>${missingText}<//>`}
    <//>`;
}
