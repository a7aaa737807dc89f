// The forms that send events, and the buttons that open them.

import { createContext } from "preact";
import { useContext, useLayoutEffect, useRef, useState } from "preact/hooks";
import { Chip, Muted, Select, html } from "components";
import { ApiError, dataSource, useResource } from "data_source";
import { formatAlertTitle, formatCause, formatEventTitle, formatIdentifier, formatInteger, formatTime, joinText } from "formatting";

const MAINTENANCE_KINDS = ["wash", "shop_visit", "sensor_change", "install", "retire"];
const NAME_KEY = "stream-monitor name"; // in localStorage
const TOKEN_KEY = "stream-monitor token"; // in sessionStorage, which ends with the tab

/** { fleet, openForm(element), closeForm(), refreshFleet() } */
export const WriteContext = createContext();

const Field = ({ label, children }) => html`<label class="field"><span>${label}</span>${children}</label>`;

/** A modal form. `buildEvent(formData)` returns the event's fields, apart from its engine, author and note. */
function EventDialog({ title, action, engine, buildEvent, isIncomplete, children }) {
  const { fleet: { status }, closeForm, refreshFleet } = useContext(WriteContext);
  const dialog = useRef();
  const [{ isSending, error }, setProgress] = useState({});
  useLayoutEffect(() => dialog.current.showModal(), []);
  const submitForm = async (submitEvent) => {
    submitEvent.preventDefault();
    const form = new FormData(submitEvent.target);
    const [by, token, note] = ["by", "token", "note"].map((name) => form.get(name)?.trim() || undefined);
    setProgress({ isSending: true });
    try {
      await dataSource.sendEvent({ engine_type: engine.engine_type, engine_id: engine.engine_id, by, note, ...buildEvent(form) }, token);
    } catch (failure) {
      return setProgress({ error: failure instanceof ApiError ? failure.message : "The server did not answer." });
    }
    if (by) localStorage.setItem(NAME_KEY, by);
    if (token) sessionStorage.setItem(TOKEN_KEY, token);
    dialog.current?.close();
    refreshFleet();
  };
  return html`
    <dialog ref=${dialog} onClose=${closeForm} aria-label=${title}>
      <form onSubmit=${submitForm}>
        <h2>${title}</h2>
        ${children}
        <${Field} label="Note"><textarea name="note" rows="3" maxlength="2000" /><//>
        ${status.write_access === "open" && html`
          <${Field} label="Your name"><input name="by" required maxlength="128" defaultValue=${localStorage.getItem(NAME_KEY) ?? ""} /><//>`}
        ${status.write_access === "token" && !status.user && html`
          <${Field} label="Your token"><input name="token" type="password" required defaultValue=${sessionStorage.getItem(TOKEN_KEY) ?? ""} /><//>`}
        ${status.user && html`<${Muted}>As ${status.user}<//>`}
        ${error && html`<p class="card lead urgent" role="alert">Not sent: ${error}</p>`}
        <div class="controls">
          <button class="primary" disabled=${isSending || isIncomplete}>${action}</button>
          <button type="button" onClick=${() => dialog.current.close()}>Cancel</button>
        </div>
      </form>
    </dialog>`;
}

function MaintenanceForm({ engine }) {
  const [kind, setKind] = useState("wash");
  const [byDate, setByDate] = useState(Boolean(engine.time));
  const [now] = useState(() => new Date().toISOString().slice(0, 16));
  const { components, units } = engine.type;
  const buildEvent = (form) => {
    const position = form.get("position") || undefined;
    return {
      event: kind,
      ...(byDate ? { time: `${form.get("time")}:00Z` } : { cycle: Number(form.get("cycle")) }),
      components: form.getAll("components"),
      sensor: form.get("sensor") ?? undefined,
      aircraft: form.get("aircraft") ?? undefined,
      position: /^[1-9]\d?$/.test(position) ? Number(position) : position,
    };
  };
  return html`
    <${EventDialog} title="Record maintenance on engine ${engine.engine_id}" action="Record" ...${{ engine, buildEvent }}>
      <${Select} class="field" label="Work done" value=${kind} onSelect=${setKind} options=${MAINTENANCE_KINDS.map((eventKind) => [eventKind, formatIdentifier(eventKind)])} />
      ${kind === "shop_visit" && components.length > 0 && html`
        <fieldset>
          <legend>Restored; leave empty for the whole engine</legend>
          ${[...components, "bleed_valve"].map((name) => html`<label><input type="checkbox" name="components" value=${name} /> ${formatCause(name)}</label>`)}
        </fieldset>`}
      ${kind === "sensor_change" && html`
        <${Field} label="Sensor">
          ${units.size > 0 ? html`<select name="sensor">${[...units.keys()].map((name) => html`<option value=${name}>${name}</option>`)}</select>` : html`<input name="sensor" required />`}
        <//>`}
      ${kind === "install" && html`
        <${Field} label="Aircraft"><input name="aircraft" required maxlength="128" /><//>
        <${Field} label="Position"><input name="position" maxlength="128" /><//>`}
      ${engine.time && html`<${Select} class="field" label="When" options=${[[true, "On a date"], [false, "After a cycle"]]} value=${byDate} onSelect=${setByDate} />`}
      ${byDate
        ? html`<${Field} key="time" label="Date and time, UTC"><input name="time" type="datetime-local" required max="9999-12-31T23:59" defaultValue=${now} /><//>`
        : html`<${Field} key="cycle" label="Last cycle before it"><input name="cycle" type="number" min="0" required defaultValue=${engine.cycle} /><//>`}
    <//>`;
}

function VoidReadingForm({ engine, cycle, phase }) {
  const assessments = useResource("assessments", null, () => dataSource.loadAssessments(engine, cycle));
  const matches = assessments?.filter((assessment) => (assessment.phase ?? null) === phase) ?? [];
  const formatReading = (reading) => joinText([`Cycle ${formatInteger(reading.cycle)}`, reading.phase, reading.time && formatTime(reading.time)], ", ");
  const buildEvent = (form) => ({ event: "void", target: form.get("target") });
  return html`
    <${EventDialog} title="Void a reading of engine ${engine.engine_id}" action="Void" isIncomplete=${matches.length === 0} ...${{ engine, buildEvent }}>
      <${Muted}>The engine is assessed again without it. Sending the same reading again does not restore it.<//>
      <fieldset>
        <legend>Reading</legend>
        ${assessments && matches.length === 0 && "This reading is no longer in the history."}
        ${matches.map((reading) => html`
          <label><input type="radio" name="target" required value=${reading.id} defaultChecked=${matches.length === 1} /> ${formatReading(reading)}</label>`)}
      </fieldset>
    <//>`;
}

/** Shows "Pending" in place of the button while `isRequested(event)` holds for a pending write. */
function FormButton({ renderForm, isRequested, class: className, children }) {
  const { fleet, openForm } = useContext(WriteContext);
  if (!fleet.canWrite) return null;
  if (fleet.writes.some(({ status, event }) => status === "pending" && isRequested?.(event))) return html`<${Chip} level="advisory">Pending<//>`;
  return html`<button class="screen-only ${className ?? ""}" onClick=${() => openForm(renderForm())}>${children}</button>`;
}

export function AcknowledgeButton({ engine, alert }) {
  const renderForm = () => html`
    <${EventDialog} title="Acknowledge ${formatAlertTitle(alert)} on engine ${engine.engine_id}" action="Acknowledge" engine=${engine}
      buildEvent=${() => ({ event: "acknowledge", alert_id: alert.id })}>
      <${Muted}>It pages nobody again unless it worsens.<//>
    <//>`;
  const isRequested = (event) => event.alert_id === alert.id;
  return alert.state === "open" && html`<${FormButton} ...${{ renderForm, isRequested }}>Acknowledge<//>`;
}

export function RecordMaintenanceButton({ engine }) {
  return html`<${FormButton} renderForm=${() => html`<${MaintenanceForm} engine=${engine} />`}>Record maintenance<//>`;
}

/** An event from release 0.1.0 has no id, and so cannot be voided. */
export function VoidEventButton({ engine, event }) {
  const renderForm = () => html`
    <${EventDialog} title="Void maintenance on engine ${engine.engine_id}" action="Void" engine=${engine}
      buildEvent=${() => ({ event: "void", target: event.id })}>
      <p>${formatEventTitle(event)}, after cycle ${formatInteger(event.cycle)}</p>
      <${Muted}>The engine is assessed again without it.<//>
    <//>`;
  const isRequested = (sent) => sent.target === event.id;
  return event.id && event.event !== "void" && html`<${FormButton} ...${{ renderForm, isRequested }}>Void<//>`;
}

export function VoidReadingButton(props) {
  const renderForm = () => html`<${VoidReadingForm} ...${props} />`;
  return html`<${FormButton} class="compact" renderForm=${renderForm}>Void cycle ${formatInteger(props.cycle)}<//>`;
}
