// Finds the engines that share an aircraft with an engine, now or on a past flight.

import { isSameEngine } from "data_source";
import { parseTime } from "formatting";
import { SECONDS_PER_DAY } from "time_series";

// An engine whose readings from an aircraft end further than this from a flight was not on it then.
const MAX_READING_GAP_SECONDS = 7 * SECONDS_PER_DAY;

const getPositionKey = (position, engine) => String(position ?? engine.engine_id);

/** Returns the most recently seen engine at each of the aircraft's other positions. */
export function findCurrentPartners(fleet, engine) {
  if (!engine.aircraft || engine.retired) return [];
  const candidates = fleet.engines.filter((other) => other.aircraft === engine.aircraft && !other.retired);
  candidates.sort((a, b) => (parseTime(a.time) || 0) - (parseTime(b.time) || 0));
  const enginesByPosition = new Map(candidates.map((other) => [getPositionKey(other.position, other), other]));
  enginesByPosition.delete(getPositionKey(engine.position, engine));
  return [...enginesByPosition.values()];
}

/** Returns the seconds from `time` to the period of `installation`: 0 within it, and NaN if either has no time. */
const computeGap = ({ first_time, last_time }, time) => Math.max(parseTime(first_time) - time, time - parseTime(last_time), 0);

/**
 * Returns the other engines on the aircraft of the flight at `cycle` and the Unix time `time`, each as
 * { engine, installation, isCertain }. Without times, any engine that ever had a position may be the one.
 */
export function findPastPartners(fleet, engine, cycle, time) {
  const installations = engine.installations ?? [];
  const own = installations.findLast((period) => computeGap(period, time) === 0) ?? installations.findLast((period) => period.first_cycle <= cycle);
  if (!own) return [];
  const candidates = fleet.engines
    .filter((other) => !isSameEngine(other, engine))
    .flatMap((other) => (other.installations ?? []).map((installation) => ({ engine: other, installation })))
    .filter(({ installation }) => installation.aircraft === own.aircraft && !(computeGap(installation, time) > MAX_READING_GAP_SECONDS));
  const byPosition = Map.groupBy(candidates, (candidate) => getPositionKey(candidate.installation.position, candidate.engine));
  byPosition.delete(getPositionKey(own.position, engine));
  return [...byPosition.values()].flatMap((occupants) => {
    const gaps = occupants.map(({ installation }) => computeGap(installation, time));
    const nearest = gaps.some(Number.isNaN) ? occupants : [occupants[gaps.indexOf(Math.min(...gaps))]];
    return nearest.map((candidate) => ({ ...candidate, isCertain: nearest.length === 1 }));
  });
}
