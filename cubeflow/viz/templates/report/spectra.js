// A spectrum with its noise. It zooms by dragging or with the wheel.

const WHEEL_ZOOM = 0.002;

// `curves` are more of {name, values, colour}. `range` is the part to show first, and `onZoom` hears of changes.
// `top` is a second axis, {x, label}. A `small` plot has no labels, and does not zoom.
function drawSpectrum(box, spectrum, { bin, curves = [], range, top, small = false, onZoom, ...options }) {
  const isFalling = spectrum.x.at(-1) < spectrum.x[0];
  const inUnit = (x) => x / (spectrum.perUnit ?? 1); // wavelengths are in Å, and may be shown in µm
  const rising = (values) => (isFalling ? values.reverse() : values);
  const listed = (values) => Array.from(rising(values), (value) => (Number.isNaN(value) ? null : value));
  const sigma = binned(spectrum.error.map((error) => error ** 2), bin).map((variance) => Math.sqrt(variance / bin));
  const series = [spectrum.x, spectrum.flux, ...curves.map(({ values }) => values)].map((values) => listed(binned(values, bin)));
  const [x, flux] = series, errors = listed(sigma), whole = [x[0], x.at(-1)];

  // The noise of a bad channel does not set the scale, nor does a continuum hide what is on it.
  function heightRange(plot) {
    const [first, last] = plot.series[0].idxs;
    const [typical] = quantiles(errors.slice(first, last + 1).filter(Boolean), 0.5), seen = [];
    for (let at = first; at <= last; at++) {
      if (errors[at] < 3 * typical || Math.abs(flux[at]) > 5 * errors[at]) series.forEach((values, k) => k && plot.series[k].show && values[at] !== null && seen.push(values[at]));
    }
    const [least, most] = quantiles(seen, 0, 1), low = Math.min(least, least > 3 * typical ? least : -1.5 * typical), high = Math.max(most, 1.5 * typical);
    return Number.isFinite(high - low) ? [low - 0.04 * (high - low), high + (options.headroom ?? 0.06) * (high - low)] : [-1, 1];
  }

  function under(pen, plot) {
    options.under?.(pen, plot);
    const place = toCanvas(plot), band = new Path2D(), [first, last] = plot.series[0].idxs;
    for (let at = Math.max(first - 1, 0); at <= last + 1; at++) {
      const [from, to] = [valueAt(x, at - 0.5), valueAt(x, at + 0.5)];
      if (errors[at]) band.rect(place.a * from + place.e, place.f + place.d * errors[at], place.a * (to - from), -2 * place.d * errors[at]);
    }
    Object.assign(pen, { fillStyle: "#66708538" }).fill(band);
    strokePath(pen, segment(plot.scales.x.min, 0, plot.scales.x.max, 0), place, COLOURS.soft, 0.5);
  }

  const steps = (plot, at, first, last) => {
    const place = toCanvas(plot), stroke = new Path2D(), values = series[at];
    for (let k = Math.max(first - 1, 0); k <= Math.min(last + 1, x.length - 1); k++) {
      if (values[k] === null) continue;
      const height = place.d * values[k] + place.f;
      stroke[k && values[k - 1] !== null ? "lineTo" : "moveTo"](place.a * valueAt(x, k - 0.5) + place.e, height);
      stroke.lineTo(place.a * valueAt(x, k + 0.5) + place.e, height);
    }
    return { stroke };
  };
  const curve = ({ name, colour, width = 1.3 }) => ({ name, stroke: colour, width, paths: steps, points: { show: false }, show: !hiddenCurves.has(name) });
  const axes = [axis(small ? "" : spectrum.label, false, { values: (plot, ticks) => tickTexts(plot, ticks.map(inUnit)) }), axis(small ? "" : spectrum.unit, true)];
  const scales = { x: { time: false, range: (_, low, high) => [low, high] }, y: { range: heightRange } };
  if (top) {
    const other = (value) => valueAt(top.x, indexAt(spectrum.x, value)), isReversed = other(whole[1]) < other(whole[0]);
    // Its ticks are round numbers of its own, each put where it falls on the first axis.
    const splits = (plot) => roundTicks(other(plot.scales.x.min), other(plot.scales.x.max), plot.bbox.width / devicePixelRatio / 90).map((tick) => valueAt(spectrum.x, indexAt(top.x, tick)));
    axes.push(axis(top.label, false, { scale: "x", side: 0, splits: (plot) => (isReversed ? splits(plot).reverse() : splits(plot)), values: (_, ticks) => ticks.map((tick) => short(other(tick), 8)) }));
  }
  const readout = (at) => {
    const k = clamp(Math.round(indexAt(x, at)), 0, x.length - 1);
    return `${short(inUnit(x[k]), 6)}: ${flux[k] === null ? "blank" : withError(flux[k], errors[k])}`;
  };
  const plot = makePlot(box, series, {
    series: [{}, curve({ colour: COLOURS.ink, width: x.length > 600 && !range ? 0.7 : 1 }), ...curves.map(curve)],
    scales, axes, padding: top ? [0, 18, 0, 0] : PADDING,
    ...(small ? {} : { readout, cursor: { x: true, drag: { x: true, y: false, dist: 4 } } }),
    ...options, under,
  });
  const zoom = ([low, high]) => plot.setScale("x", { min: low, max: high });
  if (range) zoom(range);
  if (small) return plot;
  if (onZoom) plot.hooks.setScale = [(_, name) => name === "x" && onZoom([plot.scales.x.min, plot.scales.x.max])];
  plot.over.addEventListener("wheel", (event) => {
    event.preventDefault();
    const [at] = plot.valuesAt(event), { min, max } = plot.scales.x, least = (8 * (whole[1] - whole[0])) / x.length;
    const factor = Math.max(Math.exp(WHEEL_ZOOM * event.deltaY), least / (max - min)), shift = (event.deltaX * (max - min)) / plot.width;
    zoom([min, max].map((end) => clamp(at + shift + (end - at) * factor, ...whole)));
  });
  return Object.assign(plot, { zoom });
}

function roundTicks(from, to, most) {
  const [low, high] = [Math.min(from, to), Math.max(from, to)], rough = (high - low) / Math.max(most, 1), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough), first = Math.ceil(low / step);
  return indices(Math.floor(high / step) - first + 1 || 0).map((count) => (first + count) * step);
}

function shadeBand(pen, plot, ends, colour) {
  const [from, to] = ends.map((end) => plot.valToPos(end, "x", true));
  Object.assign(pen, { fillStyle: colour }).fillRect(from, plot.bbox.top, to - from, plot.bbox.height);
}

// Upright lines at {x, text, colour, dashes, isWeak}. A text takes the first row with room for it; a late one may get none.
function drawMarkers(pen, plot, markers, rows = 3) {
  const { left, top, width, height } = plot.bbox, taken = indices(rows).map(() => []), pixel = devicePixelRatio;
  for (const { x, text, colour, dashes = [], isWeak } of markers) {
    const at = plot.valToPos(x, "x", true), size = ruler.measureText(text).width * pixel;
    if (!(at >= left && at <= left + width)) continue;
    const start = at + 3 * pixel + size < left + width ? at + 3 * pixel : at - 3 * pixel - size;
    const row = text ? taken.findIndex((spans) => spans.every(([from, to]) => start > to || start + size < from)) : -1;
    strokePath(pen, segment(at, top, at, top + height), new DOMMatrix(), colour + (isWeak ? "40" : "90"), 0.8, dashes);
    if (row >= 0) taken[row].push([start - 4 * pixel, start + size + 4 * pixel, text, colour]);
  }
  taken.forEach((spans, row) => spans.forEach(([from, , text, colour]) => writeText(pen, text, from + 4 * pixel, top + (7 + 12 * row) * pixel, colour)));
}
