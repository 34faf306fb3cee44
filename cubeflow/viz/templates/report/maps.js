// A source's maps, with north up and east to the left. Their axes are offsets from the source.

const MAP_PALETTES = {
  sum: PALETTES.heat,
  optical: PALETTES.paper,
  velocity: PALETTES.doppler,
  dispersion: PALETTES.sea,
};

// From the pixels of an image, each `scale` of the cube's, to offsets in arcsec; without a sky, in pixels.
function toOffsets({ centre: [x, y], matrix }, scale) {
  const [a, b, c, d] = matrix ?? [1, 0, 0, 1];
  return new DOMMatrix([a, c, b, d, 0, 0]).translate(-x - 0.5, -y - 0.5).scale(scale);
}

// The ranges of the offsets that the maps cover, from left to right and from the bottom up.
function extentOf(frame) {
  const corners = [
    [0, 0],
    [frame.width, 0],
    [0, frame.height],
    [frame.width, frame.height],
  ].map(([x, y]) => toOffsets(frame, 1).transformPoint({ x, y }));
  const [x, y] = ["x", "y"].map((name) =>
    quantiles(
      corners.map((corner) => corner[name]),
      0,
      1,
    ),
  );
  return [frame.matrix ? x.reverse() : x, y];
}

// How far from the source its maps reach.
const reachOf = (frame) => Math.hypot(...extentOf(frame).map((range) => Math.max(...range.map(Math.abs))));
const angleUnit = (frame) =>
  !frame.matrix ? ["pixel", 1] : reachOf(frame) > 600 ? ["arcmin", 60] : ["arcsec", 1];

function rangeOf({ kind, image }, view) {
  if (kind === "sum") return noisyRange(image, view.outline, view.sign);
  if (kind === "optical") return [0, 1];
  const [low, middle, high] = quantiles(image, 0.02, 0.5, 0.98);
  // Red recedes and blue approaches, so the middle colour is the typical velocity.
  return kind === "velocity" ? [middle - (high - low) / 2, middle + (high - low) / 2] : [low, high];
}

// A `map` has a kind and an image; and perhaps its own scale, outline and range. A thumbnail has no
// `neighbours`.
function drawMap(box, row, view, map, neighbours) {
  const { frame } = view;
  const [x, y] = extentOf(frame);
  const [unit, perUnit] = angleUnit(frame);
  const scale = map.scale ?? frame.scale;
  const range = map.range ?? rangeOf(map, view);
  const isDark = map.kind === "sum";
  const inUnits = new DOMMatrix().scale(1 / perUnit);
  const names = frame.matrix
    ? data.sky.names.map((name) => `Δ${name.replace("ra", "RA").replace("dec", "Dec")}`)
    : ["Δx", "Δy"];
  const incrs = indices(8).flatMap((power) => [1, 2, 5].map((step) => Number(`${step}e${power - 3}`))); // between ticks
  const axes = [
    axis(`${names[0]} (${unit})`, false, { space: 36, incrs }),
    axis(`${names[1]} (${unit})`, true, { size: 31, incrs }),
  ];

  function over(pen, plot) {
    const offsets = toCanvas(plot).multiply(inUnits);
    const pixels = (size) => offsets.multiply(toOffsets(frame, size));
    Object.assign(pen, { fillStyle: "#eceff4" }).fillRect(0, 0, pen.canvas.width, pen.canvas.height);
    paintImage(pen, map.image, pixels(scale), MAP_PALETTES[map.kind], range);
    for (const level of map.levels ?? [])
      strokePath(pen, contour(map.contours, level), pixels(frame.scale), "#0072b2", 1);
    if (view.partners && !map.outline)
      strokePath(pen, contour(view.partners, 0.5), pixels(frame.scale), COLOURS.neighbour, 1);
    const outline = map.outline ?? view.outline;
    if (!map.levels?.length)
      strokePath(
        pen,
        contour(outline, 0.5),
        pixels(map.outline ? scale : frame.scale),
        isDark ? COLOURS.mask : COLOURS.soft,
        1,
      );
    if (!neighbours) return;
    if (map.kind === "velocity" && frame.pa !== undefined) {
      const [east, north] = [Math.sin, Math.cos].map(
        (along) => along((frame.pa * Math.PI) / 180) * reachOf(frame),
      );
      strokePath(
        pen,
        segment(-east, -north, east, north),
        frame.matrix ? offsets : offsets.flipX(),
        COLOURS.ink,
        0.8,
        [2, 4],
      );
    }
    if (frame.beam && frame.matrix) drawBeam(pen, plot, offsets, frame.beam);
    for (const {
      row: other,
      offset: [x, y],
    } of neighbours) {
      const point = offsets.transformPoint({ x, y });
      if (point.x > plot.bbox.left + plot.bbox.width) continue;
      for (const sign of [1, -1])
        strokePath(
          pen,
          segment(-4, -4 * sign, 4, 4 * sign),
          new DOMMatrix().translate(point.x, point.y).scale(devicePixelRatio),
          COLOURS.neighbour,
        );
      writeText(
        pen,
        data.id[other],
        Math.min(
          point.x + 6 * devicePixelRatio,
          plot.bbox.left + plot.bbox.width - ruler.measureText(data.id[other]).width * devicePixelRatio,
        ),
        point.y - 8 * devicePixelRatio,
        "#9a5200",
      );
    }
  }

  function readout(x, y) {
    const pixel = toOffsets(frame, scale)
      .inverse()
      .transformPoint({ x: x * perUnit, y: y * perUnit });
    const [rows, columns] = map.image.shape;
    const value =
      pixel.x >= 0 && pixel.x < columns && pixel.y < rows
        ? map.image[Math.floor(pixel.y) * columns + Math.floor(pixel.x)]
        : NaN;
    const place = frame.matrix && isOnSky ? skyText(skyAt(skyOf(row), [x * perUnit, y * perUnit])) : "";
    return [
      place,
      map.unit === undefined ? "" : withUnit(short(value, map.kind === "velocity" ? 6 : 3), map.unit),
    ]
      .filter(Boolean)
      .join("\n");
  }

  const [xs, ys] = [x, y].map((ends) => ends.map((end) => end / perUnit));
  makeFrame(box, xs, ys, {
    isSquare: true,
    over,
    ...(neighbours ? { axes, readout, padding: [2, 8, 0, 0] } : NO_AXES),
  });
  return range;
}

// In the lower left corner.
function drawBeam(pen, { bbox }, offsets, [major, minor, angle]) {
  const ellipse = new Path2D();
  const margin = 0.5 * major * Math.abs(offsets.d) + 5 * devicePixelRatio;
  ellipse.ellipse(0, 0, minor / 2, major / 2, (-angle * Math.PI) / 180, 0, 2 * Math.PI);
  const place = new DOMMatrix([
    offsets.a,
    0,
    0,
    offsets.d,
    bbox.left + margin,
    bbox.top + bbox.height - margin,
  ]);
  strokePath(pen, ellipse, place, "white", 3);
  strokePath(pen, ellipse, place, COLOURS.ink, 1.2);
}

// Put a map and its colour scale in a panel.
function fillMapPanel(figure, { row, view, neighbours }, map) {
  const range = drawMap(figure.box, row, view, map, neighbours);
  const contours = map.levels?.length
    ? `contours: ${withUnit(short(map.levels[0]), view.maps[0].unit)} × 2ⁿ`
    : "";
  figure.querySelector(".scale")?.remove();
  figure.append(
    map.kind === "optical"
      ? element("div", { className: "scale" }, contours)
      : colourScale(MAP_PALETTES[map.kind], range, map.unit),
  );
}
