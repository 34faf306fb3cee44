// A spectrum with its noise. It zooms by dragging or with the wheel.

const WHEEL_ZOOM = 0.002;
const FEWEST_SHOWN = 8; // channels

// `curves` are more of {name, values, colour}. `range` is the part to show first, and `onZoom` hears of
// changes. `top` is a second axis, {x, label}. A `small` plot has no labels, and does not zoom.
function drawSpectrum(box, spectrum, { bin, curves = [], range, top, small = false, onZoom, ...options }) {
  // uPlot wants a rising x, and null for a blank.
  const isFalling = spectrum.x.at(-1) < spectrum.x[0];
  const listed = (values) =>
    Array.from(isFalling ? values.reverse() : values, (value) => (Number.isNaN(value) ? null : value));
  const series = [spectrum.x, spectrum.flux, ...curves.map(({ values }) => values)].map((values) =>
    listed(binned(values, bin)),
  );
  const variances = spectrum.error.map((error) => error ** 2 / bin);
  const errors = listed(binned(variances, bin).map(Math.sqrt));
  const [x, flux] = series;

  const inUnit = (x) => x / (spectrum.perUnit ?? 1); // wavelengths are in Å, and may be shown in µm
  const axes = [
    axis(small ? "" : spectrum.label, false, { values: (plot, ticks) => tickTexts(plot, ticks.map(inUnit)) }),
    axis(small ? "" : spectrum.unit, true),
    ...(top ? [topAxis(spectrum.x, top)] : []),
  ];
  const readout = (at) => {
    const k = clamp(Math.round(indexAt(x, at)), 0, x.length - 1);
    return `${short(inUnit(x[k]), 6)}: ${flux[k] === null ? "blank" : withError(flux[k], errors[k])}`;
  };
  const width = x.length > 600 && !range ? 0.7 : 1;
  const plot = makePlot(box, series, {
    series: [{}, ...[{ name: options.name, colour: COLOURS.ink, width }, ...curves].map(steppedCurve)],
    scales: {
      x: { time: false, range: (_, low, high) => [low, high] },
      y: { range: (plot) => heightRange(plot, errors, options.headroom) },
    },
    axes,
    padding: top ? [0, 18, 0, 0] : PADDING,
    ...(small ? {} : { readout, cursor: { x: true, drag: { x: true, y: false, dist: 4 } } }),
    ...options,
    under(pen, plot) {
      options.under?.(pen, plot);
      shadeNoise(pen, plot, errors);
    },
  });
  plot.zoom = ([min, max]) => plot.setScale("x", { min, max });
  if (range) plot.zoom(range);
  if (onZoom) plot.hooks.setScale = [(_, name) => name === "x" && onZoom(shownRange(plot))];
  if (!small) plot.over.addEventListener("wheel", (event) => zoomByWheel(plot, event));
  return plot;
}

const shownRange = (plot) => [plot.scales.x.min, plot.scales.x.max];

// Calls `visit(index, left, right)` for each channel in view, with its edges on the canvas.
function forShownChannels(plot, visit) {
  const [x] = plot.data;
  const [first, last] = plot.series[0].idxs;
  const { a: scale, e: shift } = toCanvas(plot);
  for (let at = Math.max(first - 1, 0); at <= Math.min(last + 1, x.length - 1); at++) {
    visit(at, scale * valueAt(x, at - 0.5) + shift, scale * valueAt(x, at + 0.5) + shift);
  }
}

function steppedCurve({ name, colour, width = 1.3 }) {
  const paths = (plot, series) => {
    const values = plot.data[series];
    const stroke = new Path2D();
    forShownChannels(plot, (at, left, right) => {
      if (values[at] === null) return;
      const height = plot.valToPos(values[at], "y", true);
      stroke[at && values[at - 1] !== null ? "lineTo" : "moveTo"](left, height);
      stroke.lineTo(right, height);
    });
    return { stroke };
  };
  return { name, stroke: colour, width, paths, points: { show: false }, show: !hiddenCurves.has(name) };
}

// A band of ±1σ around the line of zero.
function shadeNoise(pen, plot, errors) {
  const place = toCanvas(plot);
  const { d: scale, f: zero } = place;
  const band = new Path2D();
  forShownChannels(plot, (at, left, right) => {
    if (errors[at]) band.rect(left, zero + scale * errors[at], right - left, -2 * scale * errors[at]);
  });
  Object.assign(pen, { fillStyle: "#66708538" }).fill(band);
  strokePath(pen, segment(plot.scales.x.min, 0, plot.scales.x.max, 0), place, COLOURS.soft, 0.5);
}

// The noise of a bad channel does not set the scale. Zero is shown, unless a continuum lies far above it.
function heightRange(plot, errors, headroom = 0.06) {
  const [first, last] = plot.series[0].idxs;
  const [typical] = quantiles(errors.slice(first, last + 1).filter(Boolean), 0.5);
  const isGood = (at) => errors[at] < 3 * typical || Math.abs(plot.data[1][at]) > 5 * errors[at];
  const seen = plot.data
    .filter((_, series) => series && plot.series[series].show)
    .flatMap((values) =>
      values.slice(first, last + 1).filter((value, at) => value !== null && isGood(first + at)),
    );
  const [least, most] = quantiles(seen, 0, 1);
  const low = least > 3 * typical ? least : Math.min(least, -1.5 * typical);
  const span = Math.max(most, 1.5 * typical) - low;
  return Number.isFinite(span) ? [low - 0.04 * span, low + (1 + headroom) * span] : [-1, 1];
}

// Its ticks are round numbers of its own, each put where it falls on the first axis.
function topAxis(x, top) {
  const other = (value) => valueAt(top.x, indexAt(x, value));
  const splits = (plot) =>
    roundTicks(...shownRange(plot).map(other), plot.bbox.width / devicePixelRatio / 90)
      .map((tick) => valueAt(x, indexAt(top.x, tick)))
      .sort((a, b) => a - b);
  const values = (_, ticks) => ticks.map((tick) => short(other(tick), 8));
  return axis(top.label, false, { scale: "x", side: 0, splits, values });
}

// About the pointer. A sideways turn moves along the spectrum.
function zoomByWheel(plot, event) {
  event.preventDefault();
  const [x] = plot.data;
  const [at] = plot.valuesAt(event);
  const [low, high] = shownRange(plot);
  const narrowest = (FEWEST_SHOWN * (x.at(-1) - x[0])) / x.length;
  const factor = Math.max(Math.exp(WHEEL_ZOOM * event.deltaY), narrowest / (high - low));
  const shift = (event.deltaX * (high - low)) / plot.width;
  plot.zoom([low, high].map((end) => clamp(at + shift + (end - at) * factor, x[0], x.at(-1))));
}

function roundTicks(from, to, most) {
  const [low, high] = [Math.min(from, to), Math.max(from, to)];
  const rough = (high - low) / Math.max(most, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  return indices(Math.floor(high / step) - first + 1 || 0).map((count) => (first + count) * step);
}

function shadeBand(pen, plot, ends, colour) {
  const [from, to] = ends.map((end) => plot.valToPos(end, "x", true));
  Object.assign(pen, { fillStyle: colour }).fillRect(from, plot.bbox.top, to - from, plot.bbox.height);
}

// Upright lines at {x, text, colour, dashes, isWeak}. A text takes the first row with room for it; a late one
// may get none.
function drawMarkers(pen, plot, markers, rows = 3) {
  const { left, top, width, height } = plot.bbox;
  const taken = indices(rows).map(() => []);
  const pixel = devicePixelRatio;
  for (const { x, text, colour, dashes = [], isWeak } of markers) {
    const at = plot.valToPos(x, "x", true);
    const size = ruler.measureText(text).width * pixel;
    if (!(at >= left && at <= left + width)) continue;
    const start = at + 3 * pixel + size < left + width ? at + 3 * pixel : at - 3 * pixel - size;
    const row = text
      ? taken.findIndex((spans) => spans.every(([from, to]) => start > to || start + size < from))
      : -1;
    strokePath(
      pen,
      segment(at, top, at, top + height),
      new DOMMatrix(),
      colour + (isWeak ? "40" : "90"),
      0.8,
      dashes,
    );
    if (row >= 0) taken[row].push([start - 4 * pixel, start + size + 4 * pixel, text, colour]);
  }
  taken.forEach((spans, row) =>
    spans.forEach(([from, , text, colour]) =>
      writeText(pen, text, from + 4 * pixel, top + (7 + 12 * row) * pixel, colour),
    ),
  );
}
