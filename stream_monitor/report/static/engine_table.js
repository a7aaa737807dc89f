// A sortable table of engines, whose order and length are settings of the route.

import { Chip, EngineLink, FigureAge, Select, ShowMore, Table, html } from "components";
import { getEngineKey } from "data_source";
import { appendUnit, formatFuelPenalty, formatInstallation, formatOneDecimal, joinText } from "formatting";

export const INITIAL_ROW_LIMIT = 200;
export const ROW_LIMIT_INCREMENT = 1000; // for each click on "Show more"
export const compareText = new Intl.Collator("en", { numeric: true }).compare;

// A column is as `Table` describes it, with an `id` for the route and `getSortKey(engine)`.
export const createEngineColumn = (showType) => ({
  id: "engine",
  name: "Engine",
  getSortKey: (engine) => engine.engine_id,
  render: (engine) => html`
    <${EngineLink} engine=${engine} />${engine.retired && html` <${Chip}>Retired<//>`}
    <small>${joinText([showType && engine.engine_type, formatInstallation(engine)], " · ")}</small>`,
});

export const MARGIN_COLUMN = {
  id: "margin",
  name: "EGT margin",
  getSortKey: (engine) => engine.egt_margin?.value,
  render: (engine) => engine.egt_margin && html`
    <span class="number">${appendUnit(formatOneDecimal(engine.egt_margin.value), engine.type.marginUnit)}</span>
    <${FigureAge} engine=${engine} figure=${engine.egt_margin} />`,
};

export const FUEL_COLUMN = {
  id: "fuel",
  name: "Fuel penalty",
  getSortKey: (engine) => engine.fuel_penalty?.percent,
  render: (engine) => engine.fuel_penalty && html`
    ${formatFuelPenalty(engine.fuel_penalty.percent)}<${FigureAge} engine=${engine} figure=${engine.fuel_penalty} />`,
};

/** Returns the route's order: its `column`, `isDescending`, and `sortEngines`, which puts missing keys last. */
export function readSortOrder(columns, route, defaultColumnId) {
  const findColumn = (id) => columns.find((column) => column.id === id);
  const column = findColumn(route.get("sort")) ?? findColumn(defaultColumnId) ?? columns[0];
  const isDescending = route.has("descending");
  const compareKeys = (a, b) => (isDescending ? -1 : 1) * (typeof a === "string" ? compareText(a, b) : a - b);
  const sortEngines = (engines) =>
    engines
      .map((engine) => [column.getSortKey(engine), engine])
      .sort(([a], [b]) => (a == null || b == null ? (a == null) - (b == null) : compareKeys(a, b)))
      .map(([, engine]) => engine);
  return { column, isDescending, sortEngines };
}

/** Keeps the columns in which some engine has a value. */
export const omitEmptyColumns = (columns, engines) =>
  columns.filter(({ getSortKey, isRequired }) => isRequired || engines.some((engine) => getSortKey(engine) != null));

/** `engines` are already in `order`, a result of `readSortOrder`. */
export function EngineTable({ columns, engines, order, route, updateSettings }) {
  const rowLimit = Number(route.get("rows")) || INITIAL_ROW_LIMIT;
  const sortByColumn = (id) => updateSettings({ sort: id, descending: id === order.column.id && !order.isDescending ? 1 : null });
  const sortableColumns = columns.map((column) => ({
    ...column,
    heading: html`<button onClick=${() => sortByColumn(column.id)}>${column.name}</button>`,
    sort: column === order.column ? (order.isDescending ? "descending" : "ascending") : null,
  }));
  const shown = engines.slice(0, rowLimit);
  return html`
    <div class="controls phone-only">
      <${Select} label="Sort by" options=${columns.map(({ id, name }) => [id, name])} value=${order.column.id} onSelect=${sortByColumn} />
      <button onClick=${() => sortByColumn(order.column.id)}>Reverse</button>
    </div>
    <${Table} class="fleet" responsive columns=${sortableColumns} rows=${shown} getKey=${getEngineKey} />
    <${ShowMore} shown=${shown.length} total=${engines.length} noun="engine" onClick=${() => updateSettings({ rows: rowLimit + ROW_LIMIT_INCREMENT })} />`;
}
