// Draws charts with uPlot. A chart lives as long as its view, so new data keeps its zoom, cursor and hidden lines.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { addTouchZoom, drawAnnotations, readColor } from "chart_canvas";
import { html } from "components";
import { formatFiveDigits, formatInteger, formatNumber, formatUnixTime } from "formatting";

const DEFAULT_HEIGHT = 190;
const PRINT_WIDTHS = { half: 320, full: 670 }; // CSS pixels that fit A4 and Letter paper
const MIN_DRAG_PIXELS = 5;
const INTEGER_TICK_STEPS = [1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7].flatMap((power) => [power, 2 * power, 5 * power]);
// uPlot's table of date formats: for each tick interval, the label and what is added at a new year, month or day.
const DATE_TICK_FORMATS = [
  [86400 * 365, "{YYYY}", null, null, null, null, null, null, 1],
  [86400 * 28, "{MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [86400, "{D} {MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [0.001, "{HH}:{mm}", "\n{D} {MMM} {YYYY}", null, "\n{D} {MMM}", null, null, null, 1],
];

const charts = new Set(); // each is { plot, spec, container, setZoomed }
const zoomRanges = new Map(); // by `syncKey`; charts with the same one share their cursor and zoom

/** Returns the [minimum, maximum] of the finite values in `arrays`. */
export function computeExtent(arrays) {
  const values = arrays.flat().filter(Number.isFinite);
  return [values.reduce((a, b) => Math.min(a, b), Infinity), values.reduce((a, b) => Math.max(a, b), -Infinity)];
}

export function padRange([min, max]) {
  const padding = Math.max((max - min) / 100, 0.5);
  return [min - padding, max + padding];
}

function setZoomRange(syncKey, range) {
  zoomRanges.set(syncKey, range);
  for (const { plot, spec, setZoomed } of charts) {
    if (spec.syncKey !== syncKey) continue;
    plot.setData(plot.data);
    setZoomed(Boolean(range));
  }
}

function resizeChart({ plot, spec, container }) {
  const isPrinting = document.documentElement.classList.contains("printing");
  const width = isPrinting ? PRINT_WIDTHS[spec.isFullWidth ? "full" : "half"] : container.clientWidth;
  plot.batch(() => plot.setSize({ width, height: spec.height ?? DEFAULT_HEIGHT })); // `batch` draws at once
}

function setPrinting(isPrinting) {
  document.documentElement.classList.toggle("printing", isPrinting); // It selects the light theme.
  charts.forEach(resizeChart);
}

addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));
addEventListener("hashchange", () => zoomRanges.clear());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => charts.forEach(resizeChart));

function buildSeriesOptions({ label, color, width = 2, isScatter }, formatValue) {
  const getStroke = () => readColor(color);
  const hasOnePoint = (plot, index) => plot.data[index].filter((value) => value !== null).length === 1;
  const points = isScatter ? { show: true, size: 3, width: 0, fill: getStroke } : { show: hasOnePoint, fill: getStroke };
  const formatLegendValue = (_, number) => (number == null ? "–" : formatValue(number));
  return { label, stroke: getStroke, width, points, value: formatLegendValue, spanGaps: true, ...(isScatter && { paths: () => null }) };
}

/** The options read `chart.spec` when they are called, so that they follow each update. */
function buildPlotOptions(chart) {
  const { syncKey, lines, band, byTime, formatValue = formatNumber, height = DEFAULT_HEIGHT } = chart.spec;
  const axis = { stroke: () => readColor("muted"), grid: { stroke: () => readColor("grid"), width: 1 }, ticks: { show: false } };
  const formatX = byTime ? formatUnixTime : formatInteger;
  const zoomToSelection = (plot) => {
    const { left, width } = plot.select;
    if (width > MIN_DRAG_PIXELS) setZoomRange(syncKey, [plot.posToVal(left, "x"), plot.posToVal(left + width, "x")]);
    plot.setSelect({ width: 0, height: 0 }, false);
  };
  const computeYRange = (_, min, max) => {
    const limits = (chart.spec.limits ?? []).map(({ y }) => y);
    const [low, high] = computeExtent([chart.spec.yRange ?? [min, max], limits]);
    return low <= high ? uPlot.rangeNum(low, high, 0.1, true) : [0, 1];
  };
  const getLegendColor = (_, index) => `var(--${lines[index - 1].color})`;
  return {
    width: chart.container.clientWidth,
    height,
    padding: [24, 18, 0, 0],
    tzDate: (seconds) => uPlot.tzDate(new Date(1000 * seconds), "Etc/UTC"),
    scales: { x: { time: byTime, range: () => zoomRanges.get(syncKey) ?? chart.spec.xRange }, y: { range: computeYRange } },
    axes: [
      byTime ? { ...axis, size: 38, space: 60, values: DATE_TICK_FORMATS } : { ...axis, size: 24, space: 70, incrs: INTEGER_TICK_STEPS },
      { ...axis, size: 68, space: 24, values: (_, ticks) => ticks.map(formatFiveDigits) },
    ],
    series: [
      { label: byTime ? "Time" : "Cycle", value: (_, x) => (x == null ? "–" : formatX(x)) },
      ...lines.map((line) => buildSeriesOptions(line, formatValue)),
    ],
    legend: { show: !chart.spec.draw, markers: { stroke: getLegendColor, fill: getLegendColor } },
    bands: band ? [{ series: band, fill: () => readColor("band") }] : [],
    cursor: {
      sync: { key: syncKey, setSeries: false },
      drag: { setScale: false },
      bind: { dblclick: () => () => setZoomRange(syncKey, null) },
    },
    hooks: {
      draw: [(plot) => (chart.spec.draw ?? drawAnnotations)(plot, chart.spec)],
      setSelect: [zoomToSelection],
      setCursor: [(plot) => chart.spec.onHover?.(plot)],
    },
  };
}

/** The arrow, Home and End keys move the cursor, + zooms in around it, − resets the zoom, and Enter picks a flight. */
function handleChartKey(event, { plot, spec: { syncKey, x } }, pickRow) {
  const { min, max } = plot.scales.x;
  const index = plot.cursor.idx ?? x.length - 1;
  const stride = event.shiftKey ? 10 : 1;
  const nextIndex = {
    ArrowLeft: index - stride, ArrowRight: index + stride, Home: 0, End: x.length - 1, "+": index, "-": index, Enter: index,
  }[event.key];
  if (nextIndex === undefined || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  const cursorX = x[Math.max(0, Math.min(x.length - 1, nextIndex))];
  if (event.key === "Enter") pickRow(index);
  else if (event.key === "+") setZoomRange(syncKey, [(min + cursorX) / 2, (max + cursorX) / 2]);
  else if (event.key === "-" || cursorX < min || cursorX > max) setZoomRange(syncKey, null);
  queueMicrotask(() => plot.setCursor({ left: plot.valToPos(cursorX, "x"), top: 0 }));
}

const buildPlotData = ({ x, lines }) => [x, ...lines.map(({ data }) => data)];

/**
 * `spec` has `x`, `xRange`, `byTime`, `syncKey` and `lines`, each { label, data, color }, where a color
 * names a CSS variable. With `spec.pickRow(row)`, a click shows the element that it returns.
 */
export function Chart({ title, spec }) {
  const container = useRef();
  const { current: chart } = useRef({});
  const [isZoomed, setZoomed] = useState(false);
  const [picked, setPicked] = useState(null);
  const pickRow = (row) => row != null && setPicked(chart.spec.pickRow?.(row));
  chart.spec = spec;

  const structure = JSON.stringify([spec.syncKey, spec.byTime, spec.lines.map(({ label }) => label)]);
  useLayoutEffect(() => {
    Object.assign(chart, { container: container.current, setZoomed });
    const plot = (chart.plot = new uPlot(buildPlotOptions(chart), buildPlotData(spec), container.current));
    let pressX;
    plot.over.addEventListener("mousedown", ({ clientX }) => (pressX = clientX));
    plot.over.addEventListener("mouseup", ({ clientX }) => Math.abs(clientX - pressX) <= MIN_DRAG_PIXELS && pickRow(plot.cursor.idx));
    addTouchZoom(plot, (range) => setZoomRange(spec.syncKey, range));
    const observer = new ResizeObserver(() => container.current?.clientWidth !== plot.width && resizeChart(chart));
    observer.observe(container.current);
    charts.add(chart);
    setZoomed(Boolean(zoomRanges.get(spec.syncKey)));
    return () => {
      charts.delete(chart);
      observer.disconnect();
      plot.destroy();
    };
  }, [structure]);
  useLayoutEffect(() => chart.plot.setData(buildPlotData(spec)), [spec]);

  return html`
    <figure class="card ${spec.isFullWidth ? "full-width" : ""}">
      <figcaption>
        <span>${title}</span>
        ${picked}
        ${isZoomed && html`<button class="compact" onClick=${() => setZoomRange(spec.syncKey, null)}>Zoom out</button>`}
      </figcaption>
      <div class="plot" ref=${container} tabindex="0" role="group" aria-label=${title} onKeyDown=${(event) => handleChartKey(event, chart, pickRow)} />
    </figure>`;
}
