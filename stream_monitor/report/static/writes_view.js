// The events that users sent from the page, with who sent each, when, and the daemon's answer.

import { Chip, CycleAndTime, EngineLink, Muted, Section, Table, View, html } from "components";
import { formatEventTitle, formatIdentifier, formatTime, parseTime } from "formatting";

const STATUS_LEVELS = { pending: "advisory", applied: "applied", rejected: "urgent" };
const RECENT_SECONDS = 3600; // for which an engine's views show a write that is no longer pending

function WritesTable({ writes, showEngine }) {
  const isMaintenance = ({ event }) => event !== "void" && event !== "acknowledge";
  const columns = [
    showEngine && { name: "Engine", render: ({ engine_type, event }) => html`<${EngineLink} engine=${{ engine_type, engine_id: event.engine_id }} />` },
    {
      name: "Change",
      isWide: true,
      render: ({ event }) => html`
        ${formatEventTitle(event)}
        ${isMaintenance(event) && html`<small><${CycleAndTime} cycle=${event.cycle} time=${event.time} /></small>`}
        ${event.note && html`<small>${event.note}</small>`}`,
    },
    { name: "Sent", render: ({ event, requested_at }) => html`${event.by}<small>${formatTime(requested_at)}</small>` },
    {
      name: "Status",
      render: ({ status, detail }) => html`<${Chip} level=${STATUS_LEVELS[status]}>${formatIdentifier(status)}<//>${detail && html`<small>${detail}</small>`}`,
    },
  ];
  return html`<${Table} responsive columns=${columns} rows=${writes} getKey=${({ id }) => id} />`;
}

export function RecentWrites({ fleet, engine }) {
  const now = parseTime(fleet.status.generated_at);
  const writes = fleet.writes
    .filter(({ engine_type, event }) => engine_type === engine.engine_type && event.engine_id === engine.engine_id)
    .filter(({ status, requested_at }) => status === "pending" || now - parseTime(requested_at) < RECENT_SECONDS);
  return writes.length > 0 && html`<${Section} title="Recent changes"><${WritesTable} writes=${writes} /><//>`;
}

export function WritesView({ fleet: { writes } }) {
  return html`
    <${View} title="Changes">
      ${writes.length > 0 ? html`<${WritesTable} writes=${writes} showEngine />` : html`<${Muted}>Nothing has been sent from this page.<//>`}
    <//>`;
}
