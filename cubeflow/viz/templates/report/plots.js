// What all plots share. uPlot gives the axes, the curves, zooming and the cursor.

const FONT = "11px system-ui, sans-serif";
const livePlots = new Set();
const ruler = element("canvas").getContext("2d");
ruler.font = FONT;

const tickTexts = (_, ticks) =>
  ticks.map((tick) => short(Math.abs(tick) < 1e-9 * Math.abs(ticks[1] - ticks[0]) ? 0 : tick, 9));

// An upright axis is as wide as its longest number, so that none is cut.
function axis(label, isUpright, more = {}) {
  const size = isUpright
    ? (_, texts) => 8 + Math.ceil(Math.max(12, ...(texts ?? []).map((text) => ruler.measureText(text).width)))
    : 18;
  const ticks = { size: 3, width: 1, stroke: COLOURS.soft };
  const border = { show: true, width: 1, stroke: COLOURS.rule };
  const style = {
    font: FONT,
    labelFont: FONT,
    labelSize: 15,
    stroke: COLOURS.soft,
    gap: 2,
    grid: { show: false },
    ticks,
    border,
  };
  return {
    label: label || undefined,
    size,
    space: isUpright ? 26 : 62,
    values: tickTexts,
    ...style,
    ...more,
  };
}

// Room on the right for half of the last number.
const PADDING = [6, 18, 0, 0];

// A plot that fills `box`. `under` and `over` draw below and above its curves, and `readout` says what is at
// the cursor.
function makePlot(box, series, { under, over, readout, onClick, ...options }) {
  const layer = (draw) => (plot) => {
    const { ctx: pen, bbox } = plot;
    pen.save();
    pen.beginPath();
    pen.rect(bbox.left, bbox.top, bbox.width, bbox.height);
    pen.clip();
    draw?.(pen, plot);
    pen.restore();
  };
  const hooks = { drawAxes: [layer(under)], draw: [layer(over)] };
  const cursor = {
    x: false,
    y: false,
    points: { show: false },
    drag: { x: false, y: false },
    ...options.cursor,
  };
  const size = { width: box.clientWidth, height: box.clientHeight };
  for (const old of livePlots) {
    if (old.root.isConnected && !box.contains(old.root)) continue;
    old.destroy();
    livePlots.delete(old);
  }
  const plot = new uPlot(
    { ...size, legend: { show: false }, padding: PADDING, ...options, cursor, hooks },
    series,
    box,
  );
  livePlots.add(plot);
  const valuesAt = ({ clientX, clientY }) => {
    const { left, top } = plot.over.getBoundingClientRect();
    return [plot.posToVal(clientX - left, "x"), plot.posToVal(clientY - top, "y")];
  };
  if (onClick) plot.over.addEventListener("click", (event) => onClick(...valuesAt(event), plot));
  if (readout) {
    const note = plot.over.appendChild(element("div", { className: "readout" }));
    plot.over.addEventListener("mousemove", (event) => (note.textContent = readout(...valuesAt(event))));
    plot.over.addEventListener("mouseleave", () => (note.textContent = ""));
  }
  return Object.assign(plot, { valuesAt });
}

// Axes alone, for an image to be drawn in. With `isSquare`, the ranges grow until both have one scale.
function makeFrame(box, x, y, { isSquare = false, ...options }) {
  const scaleOf = ([from, to], grown = 1) => {
    const [middle, half] = [(from + to) / 2, (Math.abs(to - from) / 2) * grown];
    return { time: false, auto: false, dir: to < from ? -1 : 1, range: [middle - half, middle + half] };
  };
  // Axes of a fixed size tell how large the frame will be.
  const taken = (at) =>
    options.axes[at].show === false ? 0 : options.axes[at].size + (options.axes[at].label ? 15 : 0);
  const [top, right] = options.padding ?? PADDING;
  const aspect = isSquare
    ? ((box.clientWidth - right - taken(1)) / (box.clientHeight - top - taken(0))) *
      Math.abs((y[1] - y[0]) / (x[1] - x[0]))
    : 1;
  const scales = { x: scaleOf(x, Math.max(aspect, 1)), y: scaleOf(y, Math.max(1 / aspect, 1)) };
  return makePlot(box, [scales.x.range, scales.y.range], {
    scales,
    series: [{}, { paths: () => null, points: { show: false } }],
    ...options,
  });
}

const NO_AXES = { axes: [{ show: false }, { show: false }], padding: [0, 0, 0, 0] };

// From a plot's values to its canvas.
function toCanvas(plot) {
  const [x, y] = ["x", "y"].map((name) => {
    const { min, max } = plot.scales[name];
    const [from, to] = [min, max].map((value) => plot.valToPos(value, name, true));
    return [(to - from) / (max - min), from - (min * (to - from)) / (max - min)];
  });
  return new DOMMatrix([x[0], 0, 0, y[0], x[1], y[1]]);
}

function segment(x0, y0, x1, y1) {
  const path = new Path2D();
  path.moveTo(x0, y0);
  path.lineTo(x1, y1);
  return path;
}

// A figure with a caption, whose plot is to be drawn in its `box`.
function panel(title, className = "") {
  const box = element("div", { className: "plot" });
  const note = element("small");
  const caption = element("figcaption", {}, element("b", {}, title), note);
  return Object.assign(element("figure", { className: `panel ${className}` }, caption, box), {
    box,
    note,
    caption,
  });
}

// Buttons that show and hide a plot's labelled curves. The choice lasts from source to source.
const hiddenCurves = new Set(["with background"]);

function showLegend(figure, plot) {
  const buttons = plot.series.flatMap(({ name, stroke }, at) => {
    if (!name) return [];
    const button = element(
      "button",
      { style: `--colour: ${stroke()}`, ariaPressed: !hiddenCurves.has(name) },
      name,
    );
    button.onclick = () => {
      const show = hiddenCurves.delete(name) || !hiddenCurves.add(name);
      button.ariaPressed = show;
      plot.setSeries(at, { show });
    };
    return [button];
  });
  figure.note.replaceChildren(element("span", { className: "legend" }, ...buttons));
}
