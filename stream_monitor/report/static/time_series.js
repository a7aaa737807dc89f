// Decodes an EncodedSeries (see payloads.py), and places its flights and events on an axis.

import { parseTime } from "formatting";

const QUANTIZED_NAN = -32768;
export const SECONDS_PER_DAY = 86400;
const EWMA_WEIGHT = 0.2; // of the newest flight
const EWMA_SEED_COUNT = 5; // points averaged to initialize the EWMA

function decodeArray(base64, ArrayType) {
  return new ArrayType(Uint8Array.from(atob(base64), (character) => character.charCodeAt(0)).buffer);
}

/** Replaces each NaN of `times` by interpolating between its neighbors, or by the nearest time. */
function fillMissingTimes(times) {
  const timedRows = [...times.keys()].filter((row) => Number.isFinite(times[row]));
  let next = 0; // the index in `timedRows` of the first one that is not before the current row
  return times.map((time, row) => {
    if (timedRows[next] < row) next += 1;
    const [before, after] = [timedRows[next - 1], timedRows[next]];
    if (after === row || before === undefined || after === undefined) return times[after ?? before] ?? NaN;
    return times[before] + ((times[after] - times[before]) * (row - before)) / (after - before);
  });
}

/** The rows are in the order of the history. `columns` has only those with a value; the rest are null. */
export function decodeSeries(encoded) {
  const axes = decodeArray(encoded.axes, Float32Array);
  const groupSizes = decodeArray(encoded.flight_counts, Float32Array);
  const scales = decodeArray(encoded.scales, Float32Array);
  const values = decodeArray(encoded.values, Int16Array);
  const extremes = decodeArray(encoded.extremes, Int16Array);
  const groupCount = groupSizes.length;
  const measuredCount = groupCount && extremes.length / (2 * groupCount);
  const rows = Array.from({ length: axes.length / 2 }, (_, row) => row);
  const decodeColumn = (column) => {
    // A raw value is compared with a limit or a report, so it shows no digit finer than its quantization.
    const step = encoded.columns[column].startsWith("value:") && 10 ** Math.ceil(Math.log10(scales[column]));
    const roundValue = (value) => (step ? Math.round(value / step) * step : value);
    const dequantizeValue = (quantized) => (quantized === QUANTIZED_NAN ? null : roundValue(quantized * scales[column]));
    const mean = rows.map((row) => dequantizeValue(values[row * scales.length + column]));
    if (column >= measuredCount) return { mean };
    const readExtremes = (rowOffset) =>
      rows.map((row) => (row < groupCount ? dequantizeValue(extremes[(rowOffset + row) * measuredCount + column]) : mean[row]));
    return { mean, minimum: readExtremes(0), maximum: readExtremes(groupCount) };
  };
  const columns = encoded.columns.map((name, column) => [name, decodeColumn(column)]);
  const times = rows.map((row) => (encoded.first_time ?? NaN) + SECONDS_PER_DAY * axes[2 * row + 1]);
  return {
    phase: encoded.phase,
    cycles: rows.map((row) => encoded.first_cycle + axes[2 * row]),
    times: fillMissingTimes(times),
    hasTimes: times.some(Number.isFinite),
    flightCounts: rows.map((row) => groupSizes[row] ?? 1),
    groupedFlightCount: groupSizes.reduce((sum, count) => sum + count, 0),
    columns: new Map(columns.filter(([, { mean }]) => mean.some((value) => value !== null))),
  };
}

export const EMPTY_SERIES = decodeSeries({ columns: [], axes: "", flight_counts: "", scales: "", values: "", extremes: "" });

/** Returns the sensors or components that have a column of `kind`, such as "delta". */
export const listColumnNames = (series, kind) =>
  [...series.columns.keys()].filter((name) => name.startsWith(`${kind}:`)).map((name) => name.slice(kind.length + 1));
export const hasJudgedFlights = (series) => series.columns.get("judged").mean.some((share) => share > 0);
export const hasCounterReset = ({ cycles }) => cycles.some((cycle, row) => cycle < cycles[row - 1]);

export function findDefaultSeries(allSeries) {
  const judged = allSeries.filter(hasJudgedFlights);
  return judged.find(({ phase }) => phase === "cruise") ?? judged[0] ?? allSeries[0];
}

/** Returns the Unix time of an event or alert: its own, or else that of the last flight up to its cycle. */
export function locateInTime({ cycle, time }, { cycles, times }) {
  if (time) return parseTime(time);
  const exactRow = cycles.lastIndexOf(cycle); // After a counter's reset, the later flights have lower cycles too.
  return times[exactRow >= 0 ? exactRow : Math.max(cycles.findLastIndex((rowCycle) => rowCycle <= cycle), 0)];
}

/** Returns the EWMA of `values`. It restarts after each of `resets`, so that a recovery shows as a step. */
export function computeEwma(values, x, flightCounts, resets) {
  const sortedResets = resets.toSorted((a, b) => a - b);
  let resetCount = 0;
  const segments = x.map((position) => {
    while (sortedResets[resetCount] < position) resetCount += 1;
    return resetCount;
  });
  let segment, average;
  return values.map((value, i) => {
    if (value === null) return null;
    if (segments[i] !== segment) {
      segment = segments[i];
      // Initializing from a single noisy flight would draw a spurious spike.
      const seeds = values.slice(i, i + EWMA_SEED_COUNT).filter((seed, j) => seed !== null && segments[i + j] === segment);
      average = seeds.reduce((sum, seed) => sum + seed) / seeds.length;
    }
    return (average += (1 - (1 - EWMA_WEIGHT) ** flightCounts[i]) * (value - average));
  });
}
