// The fleet view: a table of every engine, highest priority first, with search, sorting and export.

import { AlertChip, Chip, CycleAndTime, DiagnosisText, FigureAge, Muted, View, html } from "components";
import { exportEngines } from "csv_export";
import { EngineTable, FUEL_COLUMN, MARGIN_COLUMN, createEngineColumn, omitEmptyColumns, readSortOrder } from "engine_table";
import { formatCause, formatCount, formatInteger, parseTime } from "formatting";
import { searchEngines } from "search";

function listColumns({ engines, typeNames }) {
  const hasTimes = engines.some((engine) => engine.time);
  const columns = [
    createEngineColumn(typeNames.length > 1),
    {
      id: "alerts",
      name: "Open alerts",
      isWide: true,
      getSortKey: (engine) => engine.rank,
      render: (engine) => engine.alerts.map((alert) => html`<${AlertChip} key=${alert.id} engine=${engine} alert=${alert} />`),
    },
    {
      id: "diagnosis",
      name: "Diagnosis",
      isRequired: true,
      getSortKey: ({ diagnosis }) => (diagnosis?.fault ? formatCause(diagnosis.fault) : null),
      render: (engine) => html`<${DiagnosisText} engine=${engine} />`,
    },
    {
      id: "life",
      name: "Cycles left (90%)",
      getSortKey: (engine) => engine.life?.median,
      render: (engine) => engine.life && html`
        ${formatInteger(engine.life.median)}${" "}
        <span class="muted number">(${formatInteger(engine.life.low)} to ${formatInteger(engine.life.high)})</span>
        <${FigureAge} engine=${engine} figure=${engine.life} />`,
    },
    MARGIN_COLUMN,
    FUEL_COLUMN,
    {
      id: "seen",
      name: "Last seen",
      getSortKey: (engine) => (hasTimes ? engine.time && parseTime(engine.time) : engine.cycle),
      render: ({ cycle, time, status, diagnosis }) => html`
        <${CycleAndTime} cycle=${cycle} time=${time} />
        ${diagnosis && status === "out_of_envelope" && html`<small class="outdated">Not judged</small>`}`,
    },
  ];
  return omitEmptyColumns(columns, engines);
}

function FleetSummary({ engines }) {
  const active = engines.filter((engine) => !engine.retired);
  const renderCount = (count, label, level) => html`<${Chip} level=${level}><b>${formatInteger(count)}</b> ${label}<//>`;
  const levelChips = ["urgent", "warning", "advisory"].map((level) => {
    const count = active.filter((engine) => engine.alerts[0]?.level === level).length;
    return count > 0 && renderCount(count, level, level);
  });
  return html`
    <p>
      ${`${formatCount(engines.length, "engine")}: `}${levelChips}
      ${renderCount(active.filter((engine) => engine.alerts.length === 0).length, "with no open alert")}
      ${active.length < engines.length && renderCount(engines.length - active.length, "retired")}
    </p>`;
}

export function FleetView({ fleet, route, updateSettings }) {
  if (fleet.engines.length === 0) return html`<${View} title="Fleet"><${Muted}>No engine has been assessed yet.<//><//>`;
  const query = route.get("search") ?? "";
  const columns = listColumns(fleet);
  const order = readSortOrder(columns, route, "alerts");
  const { exact, partial } = searchEngines(fleet.engines, query);
  const engines = [...order.sortEngines(exact), ...(route.has("partial") ? order.sortEngines(partial) : [])];
  return html`
    <${View} title="Fleet">
      <${FleetSummary} engines=${fleet.engines} />
      <div class="controls">
        <input type="search" aria-label="Search" placeholder="Search by engine, aircraft, fault or level" value=${query}
          onInput=${({ target }) => updateSettings({ search: target.value, rows: null, partial: null })} />
        <button onClick=${() => exportEngines(engines)}>Export CSV</button>
      </div>
      ${query && html`<p class="print-only">Search: ${query}</p>`}
      ${engines.length > 0
        ? html`<${EngineTable} ...${{ columns, engines, order, route, updateSettings }} />`
        : html`<p class="muted" role="status">No engine matches.</p>`}
      ${partial.length > 0 && !route.has("partial") && html`
        <div class="controls">
          <button onClick=${() => updateSettings({ partial: 1 })}>Show ${formatInteger(partial.length)} more that match in part</button>
        </div>`}
    <//>`;
}
