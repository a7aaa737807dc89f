// Finds the engines that match a query of ids, aircraft and labels, such as "urgent hp turbine".

import { CAUSE_LABELS, STATUS_LABELS, formatAlertTitle, formatCause } from "formatting";

const normalizeText = (text) => text.toLowerCase().trim().replace(/[\s_]+/g, " ");
const FIXED_PHRASES = [...CAUSE_LABELS.values(), "no fault", "no open alert", "wash due"].map(normalizeText);
const termsCache = new WeakMap();

/** Returns the engine's `names`, which match in any part, and its `labels`, which match from the start of a word. */
function getSearchTerms(engine) {
  if (!termsCache.has(engine)) {
    const { alerts, diagnosis } = engine;
    const labels = [
      engine.engine_type,
      ...alerts.flatMap((alert) => [alert.kind, alert.subject, alert.level, alert.state, formatAlertTitle(alert)]),
      alerts.length === 0 && "no open alert",
      ...(diagnosis ? [diagnosis.fault && "fault", diagnosis.fault, formatCause(diagnosis.fault)] : []),
      STATUS_LABELS[engine.status],
      engine.retired && "retired",
      engine.wash?.due && "wash due",
    ];
    const normalizeTexts = (texts) => texts.filter(Boolean).map(normalizeText);
    termsCache.set(engine, { names: normalizeTexts([engine.engine_id, engine.aircraft]), labels: normalizeTexts(labels) });
  }
  return termsCache.get(engine);
}

/** "fault" must not match "no fault", so a negation matches only from its first word. */
const matchesLabel = (label, phrase) => label.startsWith(phrase) || (!label.startsWith("no ") && label.includes(` ${phrase}`));

function matchesEngine(engine, phrase) {
  const { names, labels } = getSearchTerms(engine);
  return names.some((name) => name.includes(phrase)) || labels.some((label) => matchesLabel(label, phrase));
}

/** Splits `query` into its longest known phrases, so that "hp turbine" never matches as "hp" and "turbine". */
function splitPhrases(query, engines) {
  const isKnown = (phrase) =>
    FIXED_PHRASES.some((label) => matchesLabel(label, phrase)) || engines.some((engine) => matchesEngine(engine, phrase));
  const phrases = [];
  for (const word of normalizeText(query).split(" ").filter(Boolean)) {
    const extended = `${phrases.at(-1)} ${word}`;
    if (phrases.length > 0 && isKnown(extended)) phrases[phrases.length - 1] = extended;
    else phrases.push(word);
  }
  return phrases;
}

/**
 * Returns the `engines` that match every phrase of `query`. If a phrase is some engine's whole id or
 * aircraft, those that have it only as a part are `partial`, and the others `exact`.
 */
export function searchEngines(engines, query) {
  const phrases = splitPhrases(query, engines);
  const matches = engines.filter((engine) => phrases.every((phrase) => matchesEngine(engine, phrase)));
  const hasName = (engine, phrase) => getSearchTerms(engine).names.includes(phrase);
  const wholeNames = phrases.filter((phrase) => matches.some((engine) => hasName(engine, phrase)));
  const isExact = (engine) => wholeNames.every((name) => hasName(engine, name));
  return { exact: matches.filter(isExact), partial: matches.filter((engine) => !isExact(engine)) };
}
