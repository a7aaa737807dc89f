// The planning view of one type: fuel penalties, washes, and expected removals by month.

import { Bar, Card, Chip, Muted, Section, Select, Table, View, html } from "components";
import { exportEngines, exportRemovals } from "csv_export";
import { dataSource, useResource } from "data_source";
import { EngineTable, FUEL_COLUMN, MARGIN_COLUMN, createEngineColumn, omitEmptyColumns, readSortOrder } from "engine_table";
import { appendUnit, formatCount, formatFuelPenalty, formatInteger, formatMonth, formatOneDecimal, formatRemovalRange } from "formatting";

export function WashText({ engine: { wash, type } }) {
  return html`
    ${appendUnit(formatOneDecimal(wash.recovery), type.marginUnit)}${wash.due && html` <${Chip} level="advisory">Wash due<//>`}
    <small>${formatOneDecimal(wash.low)} to ${formatOneDecimal(wash.high)}</small>`;
}

export function RemovalText({ engine: { removal } }) {
  return html`${removal.median ? formatMonth(removal.median) : "In over 50 years"}<small>${formatRemovalRange(removal)}</small>`;
}

const PLANNING_COLUMNS = [
  FUEL_COLUMN,
  MARGIN_COLUMN,
  {
    id: "unwashed",
    name: "Cycles since wash",
    getSortKey: (engine) => engine.cycles_since_wash,
    render: (engine) => engine.cycles_since_wash != null && formatInteger(engine.cycles_since_wash),
  },
  {
    id: "wash",
    name: "A wash would give back (90%)",
    getSortKey: (engine) => engine.wash?.recovery,
    render: (engine) => engine.wash && html`<${WashText} engine=${engine} />`,
  },
  {
    id: "use",
    name: "Cycles a day",
    getSortKey: (engine) => engine.cycles_per_day,
    render: (engine) => engine.cycles_per_day != null && formatOneDecimal(engine.cycles_per_day),
  },
  {
    id: "removal",
    name: "Removal (90%)",
    getSortKey: (engine) => engine.removal?.median,
    render: (engine) => engine.removal && html`<${RemovalText} engine=${engine} />`,
  },
];

function PlanSummary({ plan, type }) {
  const removalCount = plan.removals.reduce((sum, { expected }) => sum + expected, 0);
  const renderMissing = (reason) => html`None given<small>${reason}</small>`;
  const washCount = `${formatInteger(plan.wash_count)} measured ${plan.wash_count === 1 ? "wash" : "washes"}`;
  return html`
    <dl class="summary-cards">
      <${Card} title="Mean fuel penalty">
        ${plan.mean_fuel_penalty == null
          ? renderMissing("It needs component health, and the type's bundle from this release.")
          : html`${formatFuelPenalty(plan.mean_fuel_penalty)}<small>At the same thrust, against each engine's first baseline</small>`}
      <//>
      <${Card} title="Due for a wash">
        ${plan.wash_threshold == null
          ? renderMissing(`The fleet has only ${washCount}.`)
          : html`${formatCount(plan.due_count, "engine")}
              <small>Of ${washCount}, the usual one gave back ${appendUnit(formatOneDecimal(plan.wash_threshold), type.marginUnit)}</small>`}
      <//>
      <${Card} title="Removals in twelve months">
        ${plan.removals.length === 0
          ? renderMissing("It needs a week of timed flights, and a life or a falling margin.")
          : html`${formatOneDecimal(removalCount)}<small>Among ${formatInteger(plan.forecast_count)} of ${formatCount(plan.engine_count, "engine")} in service</small>`}
      <//>
    </dl>`;
}

function RemovalsTable({ plan }) {
  const scale = Math.max(1, ...plan.removals.map(({ high }) => high));
  const columns = [
    { name: "Month", render: ({ month }) => html`<span class="number">${formatMonth(month)}</span>` },
    { name: "Expected", render: ({ expected }) => formatOneDecimal(expected) },
    { name: "90% range", render: ({ low, high }) => html`<span class="number">${low} to ${high}</span>` },
    {
      name: "",
      render: ({ expected, low, high }) => html`<${Bar} end=${expected / scale} /><${Bar} class="range" start=${low / scale} end=${high / scale} />`,
    },
  ];
  return html`
    <${Section} title="Expected removals by month">
      <${Muted}>From the newest flight, on ${plan.forecast_from}, at each engine's recent rate of use. An overdue engine counts in the first month.<//>
      <${Table} class="dense" columns=${columns} rows=${plan.removals} />
    <//>`;
}

export function PlanningView({ fleet, route, updateSettings }) {
  const plans = useResource("plans", fleet.status.generated_at, dataSource.loadPlans);
  const plan = plans?.find(({ engine_type }) => engine_type === route.get("of")) ?? plans?.[0];
  const engines = fleet.engines.filter((engine) => engine.engine_type === plan?.engine_type && !engine.retired);
  if (engines.length === 0) return html`<${View} title="Planning"><${Muted}>${plans ? "No engine is in service." : "Loading…"}<//><//>`;
  const columns = omitEmptyColumns([createEngineColumn(false), ...PLANNING_COLUMNS], engines);
  const order = readSortOrder(columns, route, "removal");
  const sortedEngines = order.sortEngines(engines);
  return html`
    <${View} title="Planning for ${plan.engine_type}">
      <div class="controls">
        ${plans.length > 1 && html`
          <${Select} label="Type" options=${plans.map(({ engine_type }) => [engine_type, engine_type])} value=${plan.engine_type}
            onSelect=${(of) => updateSettings({ of })} />`}
        <button onClick=${() => exportEngines(sortedEngines)}>Export engines</button>
        ${plan.removals.length > 0 && html`<button onClick=${() => exportRemovals(plan)}>Export removals</button>`}
      </div>
      <${PlanSummary} plan=${plan} type=${engines[0].type} />
      ${plan.removals.length > 0 && html`<${RemovalsTable} plan=${plan} />`}
      <${Section} title="Engines"><${EngineTable} engines=${sortedEngines} ...${{ columns, order, route, updateSettings }} /><//>
    <//>`;
}
