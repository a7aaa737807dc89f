// One chart of the EGT margins of every engine of a type.

import { useMemo, useState } from "preact/hooks";
import { Chart, computeExtent, padRange } from "chart";
import { drawAnnotations, readColor } from "chart_canvas";
import { Muted, Select, View, html } from "components";
import { dataSource, useResource } from "data_source";
import { EngineTable, MARGIN_COLUMN, createEngineColumn, omitEmptyColumns, readSortOrder } from "engine_table";
import { appendUnit, formatInteger, formatOneDecimal, formatSignedNumber, joinText } from "formatting";
import { buildEngineHash } from "routing";
import { PALETTE_SIZE } from "trend_charts";

const CHART_HEIGHT = 380;
const MAX_HOVER_PIXELS = 30;
const COLORED_COUNT = PALETTE_SIZE - 1; // The palette's last color marks the engine under the pointer.

const TREND_COLUMNS = [
  {
    id: "slope",
    name: "Change in 1,000 cycles",
    getSortKey: ({ egt_margin }) => egt_margin.trend?.per_1000_cycles,
    render: ({ egt_margin: { trend }, type }) => trend?.per_1000_cycles != null && appendUnit(formatSignedNumber(trend.per_1000_cycles), type.marginUnit),
  },
  {
    id: "zero",
    name: "Zero near cycle",
    getSortKey: ({ egt_margin }) => egt_margin.trend?.zero_cycle,
    render: ({ egt_margin: { trend } }) => trend?.zero_cycle != null && formatInteger(trend.zero_cycle),
  },
  { id: "cycle", name: "Last cycle", getSortKey: ({ cycle }) => cycle, render: ({ cycle }) => formatInteger(cycle) },
];

/** Returns each engine's { engine, points, color }, lowest margin first. The lowest few have a color. */
function buildCurves(engines, histories, byTime) {
  const historiesById = new Map(histories.map((history) => [history.engine_id, history]));
  return engines
    .toSorted((a, b) => a.egt_margin.value - b.egt_margin.value)
    .map((engine) => {
      const { cycles = [], unix_times = [], margins } = historiesById.get(engine.engine_id) ?? {};
      return { engine, points: (byTime ? unix_times : cycles).map((x, i) => [x, margins[i]]).filter(([x]) => x !== null) };
    })
    .filter(({ points }) => points.length > 0)
    .map((curve, rank) => ({ ...curve, color: rank < COLORED_COUNT ? `series-${rank}` : null }));
}

/** uPlot's own series share one x array, which thousands of engines cannot do. */
function drawCurves(plot, curves, hovered) {
  const { ctx, bbox } = plot;
  const defaultColor = readColor("raw");
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
  ctx.clip();
  for (const { points, color } of [...curves.toReversed(), ...(hovered ? [{ ...hovered, color: `series-${COLORED_COUNT}` }] : [])]) {
    ctx.strokeStyle = ctx.fillStyle = color ? readColor(color) : defaultColor;
    Object.assign(ctx, { lineWidth: (color ? 2 : 1) * uPlot.pxRatio, globalAlpha: color ? 1 : 0.55 });
    const positions = points.map(([x, y]) => [plot.valToPos(x, "x", true), plot.valToPos(y, "y", true)]);
    ctx.beginPath();
    // The line breaks where a cycle counter was reset.
    positions.forEach(([x, y], i) => (x < positions[i - 1]?.[0] ? ctx.moveTo(x, y) : ctx.lineTo(x, y)));
    ctx.stroke();
    ctx.beginPath();
    ctx.arc(...positions.at(-1), 3 * uPlot.pxRatio, 0, 2 * Math.PI);
    ctx.fill();
  }
  ctx.restore();
  drawAnnotations(plot, { limits: [{ y: 0, label: "No margin" }] });
}

function findNearestCurve(plot, curves) {
  const { left, top } = plot.cursor;
  let [nearest, minDistance] = [null, MAX_HOVER_PIXELS];
  for (const curve of left < 0 ? [] : curves) {
    for (const [x, y] of curve.points) {
      const distance = Math.hypot(plot.valToPos(x, "x") - left, plot.valToPos(y, "y") - top);
      if (distance < minDistance) [nearest, minDistance] = [curve, distance];
    }
  }
  return nearest;
}

function MarginChart({ engines, histories, byTime }) {
  const [hoveredId, setHoveredId] = useState(null);
  const curves = useMemo(() => buildCurves(engines, histories, byTime), [histories, byTime]);
  const hovered = curves.find(({ engine }) => engine.engine_id === hoveredId);
  const spec = useMemo(() => {
    const [x, yRange] = [0, 1].map((axis) => computeExtent(curves.map(({ points }) => points.map((point) => point[axis]))));
    return {
      x, yRange, byTime, xRange: padRange(x), syncKey: `margins ${byTime}`, height: CHART_HEIGHT, isFullWidth: true,
      lines: [{ label: "Margin", data: [null, null], color: "raw" }],
      limits: [{ y: 0 }],
      draw: (plot) => drawCurves(plot, curves, hovered),
      onHover: (plot) => setHoveredId((id) => findNearestCurve(plot, curves)?.engine.engine_id ?? id),
    };
  }, [curves, hovered]);
  if (curves.length === 0) return null;
  const { marginUnit } = engines[0].type;
  const renderKey = ({ engine }, color) => html`
    <span>
      <i class="swatch" style="background: var(--${color})" /><a href=${buildEngineHash(engine)}><bdi>${engine.engine_id}</bdi></a>
      ${` ${appendUnit(formatOneDecimal(engine.egt_margin.value), marginUnit)}`}
    </span>`;
  return html`
    <${Chart} title=${joinText(["Smoothed EGT margin", marginUnit], ", ")} spec=${spec} />
    <p class="legend">Lowest: ${curves.filter(({ color }) => color).map((curve) => renderKey(curve, curve.color))}</p>
    <p class="legend screen-only">${hovered ? ["Pointed at:", renderKey(hovered, `series-${COLORED_COUNT}`)] : "Point at a line to name its engine."}</p>`;
}

export function MarginsView({ fleet, route, updateSettings }) {
  const candidates = fleet.engines.filter((engine) => engine.egt_margin && !engine.retired);
  const typeNames = fleet.typeNames.filter((name) => candidates.some((engine) => engine.engine_type === name));
  const typeName = typeNames.find((name) => name === route.get("of")) ?? typeNames[0];
  const engines = candidates.filter((engine) => engine.engine_type === typeName);
  const version = engines.reduce((latest, { updated_at = "" }) => (updated_at > latest ? updated_at : latest), "");
  const histories = useResource(typeName, version, () => dataSource.loadMargins(typeName));
  if (!typeName) return html`<${View} title="Margins"><${Muted}>No engine in service has an EGT margin.<//><//>`;
  const hasTimes = engines.some((engine) => engine.time);
  const byTime = hasTimes && route.get("axis") === "date";
  const columns = omitEmptyColumns([createEngineColumn(false), MARGIN_COLUMN, ...TREND_COLUMNS], engines);
  const order = readSortOrder(columns, route, "margin");
  return html`
    <${View} title="Margins of ${typeName}">
      <div class="controls">
        ${typeNames.length > 1 && html`
          <${Select} label="Type" options=${typeNames.map((name) => [name, name])} value=${typeName} onSelect=${(of) => updateSettings({ of })} />`}
        ${hasTimes && html`
          <${Select} label="Against" options=${[[null, "Cycle"], ["date", "Date"]]} value=${route.get("axis")} onSelect=${(axis) => updateSettings({ axis })} />`}
      </div>
      ${histories ? html`<${MarginChart} key=${typeName} ...${{ engines, histories, byTime }} />` : html`<${Muted}>Loading…<//>`}
      <${EngineTable} engines=${order.sortEngines(engines)} ...${{ columns, order, route, updateSettings }} />
    <//>`;
}
