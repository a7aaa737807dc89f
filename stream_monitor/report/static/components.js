// The components that the views share. Preact renders every string as text, and never as markup.

import htm from "htm";
import { h } from "preact";
import { useEffect } from "preact/hooks";
import {
  SEVERITY_LABELS, STATUS_LABELS, formatAlertTitle, formatCause, formatIdentifier, formatInteger, formatProbability, formatTime,
} from "formatting";
import { buildEngineHash } from "routing";

export const html = htm.bind(h);

export const Muted = ({ children }) => html`<p class="muted">${children}</p>`;
export const Chip = ({ level = "neutral", children }) => html`<span class="chip ${level}">${children}</span>`;
export const Section = ({ title, children }) => html`<section><h2>${title}</h2>${children}</section>`;
export const Card = ({ title, children }) => html`<div class="card"><dt>${title}</dt><dd>${children}</dd></div>`;
export const EngineLink = ({ engine }) => html`<a href=${buildEngineHash(engine)}><bdi>${engine.engine_id}</bdi></a>`;

/** The frame of every view. `breadcrumbs` are links. */
export function View({ title, breadcrumbs = [], children }) {
  useEffect(() => void (document.title = `${title} · stream-monitor`), [title]);
  return html`
    ${breadcrumbs.length > 0 && html`<nav aria-label="Breadcrumb">${breadcrumbs.map((link) => [link, " › "])}</nav>`}
    <h1 id="title" tabindex="-1">${title}</h1>
    ${children}`;
}

/**
 * Each of `columns` is { name, render(row) }, and optionally `heading`, `sort` (its aria-sort) and
 * `isWide`. With `responsive`, a narrow screen shows each row as a card, whose wide cells span it.
 */
export function Table({ columns, rows, getKey = (_, index) => index, responsive, hideHeadings, class: className = "" }) {
  const shown = columns.filter(Boolean);
  const renderCell = (row, { name, render, isWide }, index) =>
    index === 0
      ? html`<th scope="row">${render(row)}</th>`
      : html`<td data-label=${name} class=${isWide ? "full-width" : null}>${render(row)}</td>`;
  const renderHeading = ({ name, heading = name, sort }) => html`<th scope="col" aria-sort=${sort}>${heading}</th>`;
  return html`
    <table class="${className} ${responsive ? "responsive" : ""}">
      ${!hideHeadings && html`<thead><tr>${shown.map(renderHeading)}</tr></thead>`}
      <tbody>
        ${rows.map((row, index) => html`<tr key=${getKey(row, index)}>${shown.map((column, i) => renderCell(row, column, i))}</tr>`)}
      </tbody>
    </table>`;
}

/** `options` has [value, text] pairs. `onSelect` is called with the value that the user selects. */
export function Select({ label, options, value, onSelect, class: className }) {
  const selectedIndex = Math.max(options.findIndex(([option]) => option === value), 0);
  return html`
    <label class=${className}>
      <span>${label}</span>${" "}
      <select value=${String(selectedIndex)} onChange=${(event) => onSelect(options[event.target.selectedIndex][0])}>
        ${options.map(([, text], index) => html`<option value=${index}>${text}</option>`)}
      </select>
    </label>`;
}

/** `start` and `end` are fractions of the available width, in either order. */
export function Bar({ start = 0, end, class: className = "" }) {
  const style = `left: ${100 * Math.min(start, end)}%; width: ${100 * Math.abs(end - start)}%`;
  return html`<div class="bar ${className}" aria-hidden="true"><i style=${style} /></div>`;
}

/** Says how many of `total` rows are shown, and offers more. */
export function ShowMore({ shown, total, noun, onClick }) {
  return html`
    <p class="controls muted" role="status">
      ${`Showing ${formatInteger(shown)} of ${formatInteger(total)} ${noun}${total === 1 ? "" : "s"}.`}
      ${shown < total && html`<button onClick=${onClick}>Show more</button>`}
    </p>`;
}

export function AlertChip({ engine, alert }) {
  const label = alert.state === "closed" ? "closed" : alert.level;
  return html`
    <a class="chip ${label}" href=${buildEngineHash(engine, alert.id)}>
      <b>${formatIdentifier(label)}</b> ${formatAlertTitle(alert)}${alert.state === "acknowledged" && " (acknowledged)"}
    </a>`;
}

/** An alert's summary is in the present tense of its own flight, so that flight comes first. */
export const AlertSummary = ({ alert }) => html`<span class="muted">At cycle ${formatInteger(alert.cycle)}: </span>${alert.summary}`;

export function CycleAndTime({ cycle, time }) {
  return html`<span class="number">${cycle != null && `Cycle ${formatInteger(cycle)}`}${time && html`<small>${formatTime(time)}</small>`}</span>`;
}

/** Names the cycle of `figure`, if the engine's last reading did not give that figure. */
export function FigureAge({ engine, figure }) {
  return figure.cycle !== engine.cycle && html`<small class="outdated">As of cycle ${formatInteger(figure.cycle)}</small>`;
}

export function DiagnosisText({ engine }) {
  const { diagnosis, status } = engine;
  if (!diagnosis) return STATUS_LABELS[status] ?? "None given";
  const { fault, severity, probability } = diagnosis;
  return html`
    ${formatCause(fault)}
    ${fault && html`<small>${formatIdentifier(SEVERITY_LABELS[severity])}, ${formatProbability(probability)} likely</small>`}
    <${FigureAge} engine=${engine} figure=${diagnosis} />`;
}
