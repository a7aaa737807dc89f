// Formats the messages' identifiers, numbers and times as display text.

export const CAUSE_LABELS = new Map([
  ["fan", "Fan"],
  ["lpc", "LP compressor"],
  ["ipc", "IP compressor"],
  ["hpc", "HP compressor"],
  ["hpt", "HP turbine"],
  ["ipt", "IP turbine"],
  ["lpt", "LP turbine"],
  ["bleed_valve", "Bleed valve"],
  ["unexplained", "Unexplained shift"],
  ["divergence", "Divergence"],
  ["wash", "Unreported wash"],
]);
const SUBJECT_LABELS = new Map([
  ["life", "Life"],
  ["egt_margin", "EGT margin"],
  ["egt_rise", "Rapid EGT rise"],
  ["readings", "Unusable readings"],
  ["unjudged", "Unjudged readings"],
]);
export const SEVERITY_LABELS = { N: "within scatter", VL: "very small", L: "small", M: "medium", H: "large" };
export const STATUS_LABELS = { warming_up: "Warming up", out_of_envelope: "Outside the model's envelope" };
const UNIT_LABELS = new Map([["degC", "°C"], ["degF", "°F"], ["degR", "°R"], ["percent", "%"]]);

/** Joins the truthy `items`. */
export const joinText = (items, separator) => items.filter(Boolean).join(separator);
/** Converts snake case to sentence case: "shop_visit" becomes "Shop visit". */
export const formatIdentifier = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
export const formatUnit = (unit) => UNIT_LABELS.get(unit) ?? unit ?? "";
export const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${Math.round(count) === 1 ? "" : "s"}`;
export const formatPhase = (phase) => (phase === null ? "No phase" : formatIdentifier(phase));

export function formatCause(cause) {
  if (cause == null) return "No fault";
  return CAUSE_LABELS.get(cause) ?? cause.replace(/^sensor:(.*)/s, "$1 sensor");
}

export function formatAlertTitle({ kind, subject }) {
  if (kind === "fault") return formatCause(subject);
  if (kind === "sensor" && subject === "air_data") return "Air data";
  if (kind === "sensor" || kind === "exceedance") return `${subject} ${kind}`;
  return SUBJECT_LABELS.get(subject) ?? (kind === "margin" ? `${subject} limit` : formatIdentifier(subject));
}

const createNumberFormat = (options) => {
  const { format } = new Intl.NumberFormat("en", { signDisplay: "negative", ...options });
  return (value) => format(value).replace("-", "−");
};
export const formatInteger = createNumberFormat({ maximumFractionDigits: 0 });
export const formatOneDecimal = createNumberFormat({ minimumFractionDigits: 1, maximumFractionDigits: 1 });
export const formatFiveDigits = createNumberFormat({ maximumSignificantDigits: 5 });
const formatThreeDigits = createNumberFormat({ maximumSignificantDigits: 3 });
const formatSignedDecimal = createNumberFormat({ minimumFractionDigits: 1, maximumFractionDigits: 1, signDisplay: "exceptZero" });
export const formatNumber = (value) => (Math.abs(value) >= 100 ? formatInteger(value) : formatThreeDigits(value));
export const formatSignedNumber = (value) => (value > 0 ? "+" : "") + formatNumber(value);
export const formatFuelPenalty = (percent) => `${formatSignedDecimal(percent)}%`;
export const appendUnit = (text, unit) => `${text} ${formatUnit(unit)}`.trim();

/** Never returns 0% or 100%, because no diagnosis is certain. */
export function formatProbability(probability) {
  if (probability > 0.99) return ">99%";
  return probability < 0.01 ? "<1%" : `${Math.round(100 * probability)}%`;
}

/** Returns the Unix time of the ISO 8601 string `time`, which is UTC if it has no offset, or NaN. */
export const parseTime = (time) => (time ? new Date(/(Z|[+-]\d\d:\d\d)$/.test(time) ? time : `${time}Z`) / 1000 : NaN);
/** Rounds to the nearest second first, because a chart's times are quantized. */
export const formatUnixTime = (seconds) => `${new Date(1000 * Math.round(seconds)).toISOString().slice(0, 16).replace("T", " ")} UTC`;
export const formatTime = (time) => formatUnixTime(parseTime(time));
export const formatMonth = (date) => new Date(date).toLocaleDateString("en", { month: "short", year: "numeric", timeZone: "UTC" });

export function formatAge(seconds) {
  const [length, noun] = [[86400, "day"], [3600, "hour"], [60, "minute"]].find(([length]) => seconds >= length) ?? [];
  return length ? `${formatCount(Math.floor(seconds / length), noun)} ago` : "under a minute ago";
}

export function formatInstallation({ aircraft, position }) {
  return joinText([aircraft, position != null && `position ${position}`], ", ");
}

export function formatEventTitle(event) {
  const target = event.components?.map(formatCause).join(", ") ?? event.sensor ?? event.target ?? event.alert_id;
  return joinText([formatIdentifier(event.event), target ?? formatInstallation(event)], ": ");
}

export function formatRemovalRange({ earliest, latest }) {
  if (!earliest) return "";
  return latest ? `${formatMonth(earliest)} to ${formatMonth(latest)}` : `${formatMonth(earliest)} or later`;
}
