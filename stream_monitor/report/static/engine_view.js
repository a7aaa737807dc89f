// The engine view: the latest figures, the alerts, the maintenance events and the trends.

import { AlertChip, AlertSummary, Card, Chip, CycleAndTime, DiagnosisText, FigureAge, Muted, Section, Table, View, html } from "components";
import { useEngineData } from "data_source";
import {
  appendUnit, formatCause, formatCount, formatEventTitle, formatFuelPenalty, formatInstallation, formatInteger, formatOneDecimal,
  formatSignedNumber, joinText,
} from "formatting";
import { RemovalText, WashText } from "planning_view";
import { buildViewHash } from "routing";
import { Trends, UnjudgedPhases } from "trends";
import { AcknowledgeButton, RecordMaintenanceButton, VoidEventButton } from "write_forms";
import { RecentWrites } from "writes_view";

const MAX_EXPANDED_EVENTS = 5;

function MarginCard({ engine }) {
  const { value, trend = {} } = engine.egt_margin;
  const formatMargin = (margin) => appendUnit(formatOneDecimal(margin), engine.type.marginUnit);
  const formatRange = (name, format) => {
    const [low, high] = [trend[`${name}_low`], trend[`${name}_high`]];
    return low == null ? "" : ` (${format(low)} ${high == null ? "or more" : `to ${format(high)}`})`;
  };
  const lines = [
    trend.per_1000_cycles != null && `${appendUnit(formatSignedNumber(trend.per_1000_cycles), engine.type.marginUnit)} in 1,000 cycles`,
    trend.zero_cycle != null && `Zero near cycle ${formatInteger(trend.zero_cycle)}${formatRange("zero_cycle", formatInteger)}`,
    trend.wash_recovery != null && `The latest wash gave back ${formatMargin(trend.wash_recovery)}${formatRange("wash_recovery", formatOneDecimal)}`,
    trend.unreported_wash_cycle != null && `A rise near cycle ${formatInteger(trend.unreported_wash_cycle)} looks like an unreported wash`,
  ];
  return html`
    <${Card} title="EGT margin">
      ${formatMargin(value)}<span class="muted range">${formatRange("smoothed", formatOneDecimal)}</span>
      <${FigureAge} engine=${engine} figure=${engine.egt_margin} />
      ${lines.filter(Boolean).map((line) => html`<small>${line}</small>`)}
    <//>`;
}

function SummaryCards({ engine, faults = [] }) {
  const { life, fuel_penalty: fuel, type } = engine;
  const otherFaults = faults.filter((fault) => fault !== engine.diagnosis?.fault).map(formatCause);
  return html`
    <dl class="summary-cards">
      <${Card} title="Diagnosis"><${DiagnosisText} engine=${engine} />${otherFaults.length > 0 && html`<small>Also: ${otherFaults.join(", ")}</small>`}<//>
      <${Card} title=${type.lifeEvent ? `Life to ${type.lifeEvent.replaceAll("_", " ")}` : "Life left"}>
        ${!life ? "None given" : html`
          ${formatCount(life.median, "cycle")}
          <small>90% range: ${formatInteger(life.low)} to ${formatInteger(life.high)}</small>
          <${FigureAge} engine=${engine} figure=${life} />`}
      <//>
      ${engine.egt_margin && html`<${MarginCard} engine=${engine} />`}
      ${fuel && html`<${Card} title="Fuel penalty">${formatFuelPenalty(fuel.percent)}<${FigureAge} engine=${engine} figure=${fuel} /><//>`}
      ${engine.wash && html`<${Card} title="A wash would give back"><${WashText} engine=${engine} /><//>`}
      ${engine.removal && html`<${Card} title="Expected removal"><${RemovalText} engine=${engine} /><//>`}
      <${Card} title="Last seen"><${CycleAndTime} cycle=${engine.cycle} time=${engine.time} /><//>
    </dl>`;
}

function AlertList({ fleet, engine, histories }) {
  const rows = histories.map(({ alert, changes }) => ({ alert: { ...alert, state: changes.at(-1).state }, opened: changes[0] }));
  const openRows = engine.alerts.map(({ id }) => rows.find(({ alert }) => alert.id === id && alert.state !== "closed")).filter(Boolean);
  const closedRows = rows.filter(({ alert }) => alert.state === "closed").reverse();
  const columns = [
    { name: "Alert", render: ({ alert }) => html`<${AlertChip} engine=${engine} alert=${alert} />` },
    { name: "Summary", isWide: true, render: ({ alert }) => html`<${AlertSummary} alert=${alert} />` },
    { name: "Opened", render: ({ opened }) => html`<${CycleAndTime} cycle=${opened.cycle} time=${opened.time} />` },
    fleet.canWrite && { name: "", render: ({ alert }) => html`<${AcknowledgeButton} engine=${engine} alert=${alert} />` },
  ];
  const renderTable = (shown) => html`<${Table} responsive columns=${columns} rows=${shown} getKey=${({ alert }) => alert.id} />`;
  return html`
    <${Section} title="Alerts">
      ${openRows.length > 0 ? renderTable(openRows) : html`<${Muted}>None is open.<//>`}
      ${closedRows.length > 0 && html`<details><summary>${formatCount(closedRows.length, "closed alert")}</summary>${renderTable(closedRows)}</details>`}
    <//>`;
}

function EventList({ fleet, engine, events }) {
  const columns = [
    { name: "Event", render: formatEventTitle },
    { name: "When", render: ({ cycle, time }) => html`<${CycleAndTime} cycle=${cycle} time=${time} />` },
    { name: "Note", render: ({ note, by }) => joinText([note, by], " – ") },
    fleet.canWrite && { name: "", render: (event) => html`<${VoidEventButton} engine=${engine} event=${event} />` },
  ];
  const renderTable = (shown) => html`<${Table} responsive columns=${columns} rows=${shown} getKey=${(event, index) => event.id ?? index} />`;
  const newestFirst = events.toReversed();
  const older = newestFirst.slice(MAX_EXPANDED_EVENTS);
  return (events.length > 0 || fleet.canWrite) && html`
    <${Section} title="Maintenance">
      ${events.length > 0 ? renderTable(newestFirst.slice(0, MAX_EXPANDED_EVENTS)) : html`<${Muted}>None is recorded.<//>`}
      ${older.length > 0 && html`<details><summary>${formatCount(older.length, "earlier event")}</summary>${renderTable(older)}</details>`}
      ${fleet.canWrite && html`<div class="controls"><${RecordMaintenanceButton} engine=${engine} /></div>`}
    <//>`;
}

export function EngineView({ fleet, engine, route, updateSettings }) {
  const data = useEngineData(engine);
  const { excluded = {}, note, model, faults } = data?.detail ?? {};
  const exclusions = Object.entries(excluded).map(([sensor, reason]) => `${sensor} (${reason.replaceAll("_", " ")})`);
  return html`
    <${View} title="Engine ${engine.engine_id}" breadcrumbs=${[html`<a href=${buildViewHash()}>Fleet</a>`]}>
      <${Muted}>${engine.retired && html`<${Chip}>Retired<//>`}${joinText([engine.engine_type, formatInstallation(engine), model && `model ${model}`], " · ")}<//>
      <${SummaryCards} engine=${engine} faults=${faults} />
      ${engine.status === "out_of_envelope" && html`<p>The latest reading was not judged.</p>`}
      ${note && html`<p>Note: ${note}</p>`}
      ${exclusions.length > 0 && html`<p>Left out of the latest reading: ${exclusions.join(", ")}.</p>`}
      ${!data ? html`<${Muted}>Loading…<//>` : html`
        <${UnjudgedPhases} allSeries=${data.series ?? []} />
        <${AlertList} fleet=${fleet} engine=${engine} histories=${data.detail.alerts} />
        <${EventList} fleet=${fleet} engine=${engine} events=${data.detail.events} />
        <${RecentWrites} fleet=${fleet} engine=${engine} />
        <${Trends} ...${{ fleet, engine, data, route, updateSettings }} />`}
    <//>`;
}
