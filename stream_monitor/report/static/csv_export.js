// Saves tables as CSV files.

import { parseTime } from "formatting";

const ENGINE_COLUMNS = {
  engine_id: (engine) => engine.engine_id,
  engine_type: (engine) => engine.engine_type,
  aircraft: (engine) => engine.aircraft,
  position: (engine) => engine.position,
  status: (engine) => (engine.retired ? "retired" : engine.status),
  worst_level: (engine) => engine.alerts[0]?.level,
  open_alerts: (engine) => engine.alerts.map(({ level, kind, subject }) => `${level} ${kind} ${subject}`).join(" | "),
  fault: (engine) => engine.diagnosis?.fault,
  severity: (engine) => engine.diagnosis?.severity,
  probability: (engine) => engine.diagnosis?.probability,
  life_median: ({ life }) => life && Math.round(life.median),
  life_low: ({ life }) => life && Math.round(life.low),
  life_high: ({ life }) => life && Math.round(life.high),
  egt_margin: (engine) => engine.egt_margin?.value,
  egt_margin_unit: (engine) => engine.type.marginUnit,
  last_cycle: (engine) => engine.cycle,
  last_time: (engine) => engine.time && new Date(1000 * parseTime(engine.time)).toISOString(),
  diagnosis_cycle: (engine) => engine.diagnosis?.cycle,
  life_cycle: (engine) => engine.life?.cycle,
  egt_margin_cycle: (engine) => engine.egt_margin?.cycle,
  fuel_penalty_percent: (engine) => engine.fuel_penalty?.percent,
  fuel_penalty_cycle: (engine) => engine.fuel_penalty?.cycle,
  cycles_per_day: (engine) => engine.cycles_per_day,
  cycles_since_wash: (engine) => engine.cycles_since_wash,
  wash_recovery: (engine) => engine.wash?.recovery,
  wash_recovery_low: (engine) => engine.wash?.low,
  wash_recovery_high: (engine) => engine.wash?.high,
  wash_due: (engine) => engine.wash?.due,
  removal_basis: (engine) => engine.removal?.basis,
  removal_date: (engine) => engine.removal?.median,
  removal_earliest: (engine) => engine.removal?.earliest,
  removal_latest: (engine) => engine.removal?.latest,
};

/** Prefixes ' to text that starts like a formula, which a spreadsheet evaluates even in quotes. */
function escapeCell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${value.replace(/^(?=\s*[=+\-@＝＋－＠]|[\t\r\n])/, "'").replaceAll('"', '""')}"`;
}

function saveCsv(fileName, headings, rows) {
  const lines = [headings, ...rows.map((row) => row.map(escapeCell))];
  // Excel needs the byte order mark to detect UTF-8.
  const file = new Blob(["\ufeff", lines.join("\r\n"), "\r\n"], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: fileName }).click();
}

export function exportEngines(engines) {
  const getters = Object.values(ENGINE_COLUMNS);
  saveCsv("fleet.csv", Object.keys(ENGINE_COLUMNS), engines.map((engine) => getters.map((getValue) => getValue(engine))));
}

export function exportRemovals({ engine_type, removals }) {
  const rows = removals.map(({ month, expected, low, high }) => [engine_type, month, expected, low, high]);
  saveCsv("removals.csv", ["engine_type", "month", "expected", "low", "high"], rows);
}
