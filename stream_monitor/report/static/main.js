// The page's frame: its navigation, the banners that stay in view, and the view that the route names.

import { render } from "preact";
import { useMemo, useState } from "preact/hooks";
import { AlertView } from "alert_view";
import { Muted, View, html } from "components";
import { ApiError, dataSource, isSameEngine, useFleet } from "data_source";
import { EngineView } from "engine_view";
import { FleetView } from "fleet_view";
import { formatAge, formatInteger, formatTime, joinText, parseTime } from "formatting";
import { InboxView, NewAlertBanner, listOpenAlerts } from "inbox_view";
import { MarginsView } from "margins_view";
import { PlanningView } from "planning_view";
import { buildViewHash, useRoute } from "routing";
import { WriteContext } from "write_forms";
import { WritesView } from "writes_view";

const VIEWS = [
  { name: null, label: "Fleet", component: FleetView },
  { name: "alerts", label: "Alerts", component: InboxView },
  { name: "margins", label: "Margins", component: MarginsView },
  { name: "planning", label: "Planning", component: PlanningView },
  { name: "changes", label: "Changes", component: WritesView, needsWrites: true },
];

function formatFreshness({ generated_at, last_assessed_at, backlog }, error) {
  if (!dataSource.isLive) return `made ${formatTime(generated_at)}`;
  if (error) return `as of ${formatTime(generated_at)}`;
  const age = last_assessed_at && formatAge(parseTime(generated_at) - parseTime(last_assessed_at));
  return joinText([age ? `last assessment ${age}` : "no assessment yet", backlog != null && `backlog ${formatInteger(backlog)}`], " · ");
}

function listNotices(fleet, error) {
  if (!error) return fleet?.status.notices ?? [];
  const cause = error instanceof ApiError ? `The server reports an error: ${error.message}.` : "The server is not responding.";
  return [{ level: "warning", text: joinText([cause, fleet && "The page shows the data from the time above."], " ") }];
}

function Header({ fleet, error, route }) {
  const openAlerts = useMemo(() => (fleet ? listOpenAlerts(fleet) : []), [fleet]);
  const unacknowledged = openAlerts.filter(({ alert }) => alert.state === "open");
  const renderLink = ({ name, label }) => html`
    <a href=${buildViewHash(name)} aria-current=${route.get("view") === name && !route.has("engine") ? "page" : null}>
      ${label}
      ${name === "alerts" && unacknowledged.length > 0 && html` <span class="chip ${unacknowledged[0].alert.level}">${formatInteger(unacknowledged.length)}</span>`}
    </a>`;
  return html`
    <header>
      <div class="top-bar">
        <b class="brand">stream-monitor</b>
        <nav aria-label="Views">${VIEWS.filter(({ needsWrites }) => !needsWrites || fleet?.canWrite).map(renderLink)}</nav>
        ${fleet && html`<span id="source"><span class="origin">${fleet.status.source && `${fleet.status.source} · `}</span>${formatFreshness(fleet.status, error)}</span>`}
      </div>
      ${fleet && dataSource.isLive && html`<p class="print-only muted">As of ${formatTime(fleet.status.generated_at)}</p>`}
      <div id="notices" role="status">${listNotices(fleet, error).map(({ level, text }) => html`<p class="notice ${level}">${text}</p>`)}</div>
      ${fleet && html`<${NewAlertBanner} openAlerts=${openAlerts} route=${route} />`}
    </header>`;
}

function CurrentView(props) {
  const { fleet, route } = props;
  if (!route.has("engine")) return html`<${(VIEWS.find(({ name }) => name === route.get("view")) ?? VIEWS[0]).component} ...${props} />`;
  const engine = fleet.engines.find((candidate) => isSameEngine(candidate, { engine_type: route.get("type"), engine_id: route.get("engine") }));
  if (!engine) return html`<${View} title="Not found"><${Muted}>This page has no such engine.<//><//>`;
  const key = JSON.stringify(["type", "engine", "alert"].map((name) => route.get(name)));
  return html`<${route.has("alert") ? AlertView : EngineView} key=${key} engine=${engine} ...${props} />`;
}

function App() {
  const { fleet, error, refreshFleet } = useFleet();
  const [route, updateSettings] = useRoute();
  const [form, openForm] = useState(null);
  return html`
    <${WriteContext.Provider} value=${{ fleet, refreshFleet, openForm, closeForm: () => openForm(null) }}>
      <${Header} ...${{ fleet, error, route }} />
      <main>${fleet ? html`<${CurrentView} ...${{ fleet, route, updateSettings }} />` : html`<p>Loading the fleet…</p>`}</main>
      ${form}
    <//>`;
}

render(html`<${App} />`, document.getElementById("app"));
