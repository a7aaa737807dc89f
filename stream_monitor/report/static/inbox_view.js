// The alert inbox: every open alert of the fleet. Also the banner that announces a new one on every view.

import { useRef, useState } from "preact/hooks";
import { AlertChip, AlertSummary, CycleAndTime, Muted, Select, ShowMore, Table, View, html } from "components";
import { INITIAL_ROW_LIMIT, ROW_LIMIT_INCREMENT, createEngineColumn } from "engine_table";
import { formatAlertTitle, formatInteger, parseTime } from "formatting";
import { buildEngineHash, buildViewHash } from "routing";
import { AcknowledgeButton } from "write_forms";

const LEVELS = ["urgent", "warning", "advisory"];
const FILTERS = [[null, "Open and acknowledged"], ["open", "Not acknowledged"], ["acknowledged", "Acknowledged"]];

/** Returns { engine, alert } for each alert: unacknowledged first, then by level, then newest first. */
export function listOpenAlerts({ engines }) {
  const rankAlert = ({ state, level }) => LEVELS.length * (state !== "open") + LEVELS.indexOf(level);
  return engines
    .flatMap((engine) => engine.alerts.map((alert) => ({ engine, alert })))
    .sort(({ alert: a }, { alert: b }) => rankAlert(a) - rankAlert(b) || (parseTime(b.time) || 0) - (parseTime(a.time) || 0));
}

/** Announces each alert that opened or worsened since the page was loaded, until it is viewed or dismissed. */
export function NewAlertBanner({ openAlerts, route }) {
  const getKey = ({ alert }) => `${alert.level} ${alert.id}`;
  const seenKeys = (useRef().current ??= new Set(openAlerts.map(getKey)));
  const [, setDismissals] = useState(0);
  for (const entry of openAlerts) if (entry.alert.id === route.get("alert")) seenKeys.add(getKey(entry));
  const unseen = openAlerts.filter((entry) => entry.alert.state === "open" && !seenKeys.has(getKey(entry)));
  if (unseen.length === 0) return null;
  const [{ engine, alert }] = unseen;
  const dismissAlerts = () => {
    unseen.forEach((entry) => seenKeys.add(getKey(entry)));
    setDismissals((count) => count + 1);
  };
  return html`
    <p class="notice screen-only ${alert.level}" role="alert">
      <span>
        New ${alert.level} alert: <a href=${buildEngineHash(engine, alert.id)}>${formatAlertTitle(alert)} on <bdi>${engine.engine_id}</bdi></a>
        ${unseen.length > 1 && html`, and <a href=${buildViewHash("alerts")}>${formatInteger(unseen.length - 1)} more</a>`}
      </span>
      <button class="compact" onClick=${dismissAlerts}>Dismiss</button>
    </p>`;
}

export function InboxView({ fleet, route, updateSettings }) {
  const state = route.get("state");
  const rowLimit = Number(route.get("rows")) || INITIAL_ROW_LIMIT;
  const rows = listOpenAlerts(fleet).filter(({ alert }) => !state || alert.state === state);
  const engineColumn = createEngineColumn(fleet.typeNames.length > 1);
  const columns = [
    { name: "Engine", render: ({ engine }) => engineColumn.render(engine) },
    { name: "Alert", isWide: true, render: (row) => html`<${AlertChip} ...${row} />` },
    { name: "Summary", isWide: true, render: ({ alert }) => html`<${AlertSummary} alert=${alert} />` },
    { name: "Reported", render: ({ alert }) => html`<${CycleAndTime} cycle=${alert.cycle} time=${alert.time} />` },
    fleet.canWrite && { name: "", render: (row) => html`<${AcknowledgeButton} ...${row} />` },
  ];
  const shown = rows.slice(0, rowLimit);
  return html`
    <${View} title="Alerts">
      <div class="controls"><${Select} label="Show" options=${FILTERS} value=${state} onSelect=${(value) => updateSettings({ state: value })} /></div>
      ${rows.length === 0 ? html`<${Muted}>There is no such alert.<//>` : html`
        <${Table} class="fleet" responsive columns=${columns} rows=${shown} getKey=${({ alert }) => alert.id} />
        <${ShowMore} shown=${shown.length} total=${rows.length} noun="alert" onClick=${() => updateSettings({ rows: rowLimit + ROW_LIMIT_INCREMENT })} />`}
    <//>`;
}
