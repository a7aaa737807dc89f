// What a chart does on its canvas beyond uPlot's own: annotations, and zooming by touch.

const MIN_TOUCH_DRAG_PIXELS = 20; // a shorter movement is a tap

/** A canvas cannot use CSS variables, so each drawing reads the theme's current value. */
export const readColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

function strokeLine(context, startX, startY, endX, endY) {
  context.beginPath();
  context.moveTo(startX, startY);
  context.lineTo(endX, endY);
  context.stroke();
}

/**
 * Draws a vertical line for each of `markers`, omitting a label that would overlap another, and a
 * horizontal line for each of `limits`.
 */
export function drawAnnotations(plot, { markers = [], limits = [] }) {
  const { ctx, bbox } = plot;
  const pixelRatio = uPlot.pxRatio;
  const labelRowEnds = [bbox.left, bbox.left]; // the first unoccupied x of each of the two label rows
  ctx.save();
  Object.assign(ctx, { font: `${11 * pixelRatio}px system-ui`, textAlign: "left", textBaseline: "bottom", lineWidth: pixelRatio });
  for (const { x: xValue, label, color } of markers) {
    const x = Math.round(plot.valToPos(xValue, "x", true)) + 0.5;
    if (!(x >= bbox.left && x <= bbox.left + bbox.width)) continue;
    ctx.strokeStyle = ctx.fillStyle = readColor(color);
    ctx.setLineDash(color === "event" ? [4 * pixelRatio, 3 * pixelRatio] : []);
    strokeLine(ctx, x, bbox.top, x, bbox.top + bbox.height);
    const width = ctx.measureText(label).width;
    const start = Math.max(bbox.left, Math.min(x - width / 2, ctx.canvas.width - width));
    const row = labelRowEnds.findIndex((end) => end <= start);
    if (row < 0) continue;
    ctx.fillText(label, start, bbox.top - 11 * pixelRatio * row);
    labelRowEnds[row] = start + width + 4 * pixelRatio;
  }
  ctx.strokeStyle = ctx.fillStyle = readColor("urgent");
  ctx.setLineDash([8 * pixelRatio, 3 * pixelRatio]);
  for (const { y: yValue, label } of limits) {
    const y = Math.round(plot.valToPos(yValue, "y", true)) + 0.5;
    strokeLine(ctx, bbox.left, y, bbox.left + bbox.width, y);
    ctx.fillText(label, bbox.left + 4 * pixelRatio, y - pixelRatio);
  }
  ctx.restore();
}

/** One finger drags out a range, as the mouse does. Two fingers pinch and pan. */
export function addTouchZoom(plot, setRange) {
  let start; // where the fingers first touched: their `positions` and `y` in pixels, and the x `values` there
  const getPositions = ({ targetTouches }) => {
    const { left } = plot.over.getBoundingClientRect();
    return [...targetTouches].map(({ clientX }) => clientX - left).sort((a, b) => a - b);
  };
  plot.over.addEventListener("touchstart", (event) => {
    const positions = getPositions(event);
    start = { positions, y: event.targetTouches[0].clientY, values: positions.map((position) => plot.posToVal(position, "x")) };
  }, { passive: true });
  plot.over.addEventListener("touchmove", (event) => {
    const [first, second] = getPositions(event);
    if (start?.values.length === 2 && second > first && start.values[1] > start.values[0]) {
      const unitsPerPixel = (start.values[1] - start.values[0]) / (second - first);
      const min = start.values[0] - first * unitsPerPixel;
      setRange([min, min + plot.over.clientWidth * unitsPerPixel]);
    } else if (start?.values.length === 1 && event.cancelable) { // It is not cancelable while the page scrolls.
      const width = Math.abs(first - start.positions[0]);
      if (width < Math.abs(event.targetTouches[0].clientY - start.y)) return;
      event.preventDefault(); // Otherwise the browser takes the gesture, and its fling suppresses the next tap.
      const selection = { left: Math.min(first, start.positions[0]), top: 0, width, height: plot.over.clientHeight };
      if (width > MIN_TOUCH_DRAG_PIXELS) plot.setSelect(selection, false);
    }
  }, { passive: false });
  plot.over.addEventListener("touchend", () => {
    start = null;
    plot.setSelect(plot.select); // Its hook zooms to the selection.
  });
}
