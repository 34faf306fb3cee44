// The figures at the top: the sources on the sky, the noise of each channel, and the counts of peaks.

const CLICK_PIXELS = 14;
const overview = {
  sky: panel("Sky"),
  noise: data.noise && panel("Noise spectrum"),
  peaks: data.peaks && panel("Positive against negative peaks"),
};
let skyPlot;
let skyPlaces;
let skyTimer;

// The pixels of one cube; or for sources from several, degrees around the first.
function skyLayout() {
  const { shape, start, ticks, names, frame } = data.sky;
  const onSky = (name) => `${name} (deg${frame ? `, ${frame}` : ""})`;
  const labels = (shape ? data.sky.isUpright : isOnSky) ? names.map(onSky) : ["x (pixel)", "y (pixel)"];
  if (shape) {
    const fixed = (marks) => ({
      splits: () => marks.map(([at]) => at),
      values: () => marks.map(([, text]) => text),
    });
    const places = everyone.map((row) => [numberOf("x", row) - start[2], numberOf("y", row) - start[1]]);
    return {
      places,
      x: [-0.5, shape[2] - 0.5],
      y: [-0.5, shape[1] - 0.5],
      axes: [
        axis(labels[0], false, fixed(ticks[0])),
        axis(labels[1], true, { size: 66, ...fixed(ticks[1]) }),
      ],
    };
  }
  const [centre] = skyOf(0);
  const turned = ([lon, lat]) => [centre + ((lon - centre + 540) % 360) - 180, lat];
  const places = everyone.map((row) =>
    isOnSky ? turned(skyOf(row)) : [numberOf("x", row), numberOf("y", row)],
  );
  const [x, y] = [0, 1]
    .map((k) =>
      quantiles(
        places.map((place) => place[k]),
        0,
        1,
      ),
    )
    .map(([low, high]) =>
      low <= high ? [low - 0.1 * (high - low) - 1e-3, high + 0.1 * (high - low) + 1e-3] : [0, 1],
    );
  const wrapped = isOnSky
    ? {
        values: (plot, marks) =>
          tickTexts(
            plot,
            marks.map((lon) => (lon + 360) % 360),
          ),
      }
    : {};
  return {
    places,
    x: isOnSky ? x.reverse() : x,
    y,
    axes: [axis(labels[0], false, wrapped), axis(labels[1], true, { size: 66 })],
  };
}

async function drawSky() {
  const { places, x, y, axes } = skyLayout();
  const field = await unpack(data.sky.image);
  const over = (pen, plot) => {
    const place = toCanvas(plot);
    const radius = clamp(45 / Math.sqrt(shown.length), 1, 6) * devicePixelRatio;
    if (field)
      paintImage(pen, field.image, place.translate(-0.5, -0.5).scale(data.sky.scale), PALETTES.paper, [0, 1]);
    if (data.sky.shape)
      Object.assign(pen, { strokeStyle: COLOURS.rule }).strokeRect(
        place.a * x[0] + place.e,
        place.d * y[0] + place.f,
        place.a * (x[1] - x[0]),
        place.d * (y[1] - y[0]),
      );
    const ring = (row, size, colour) => {
      const [left, top] = [place.a * places[row][0] + place.e, place.d * places[row][1] + place.f];
      pen.strokeStyle = pen.fillStyle = colour;
      if (size <= 2 * devicePixelRatio) return pen.fillRect(left, top, 1.5 * size, 1.5 * size);
      pen.beginPath();
      pen.arc(left, top, size, 0, 2 * Math.PI);
      pen.stroke();
    };
    pen.lineWidth = 1.4 * devicePixelRatio;
    for (const verdict of ["", "accept", "reject"])
      for (const row of shown) if (markOf(row) === verdict) ring(row, radius, COLOURS[verdict]);
    if (shown.length) ring(currentRow(), radius + 5 * devicePixelRatio, COLOURS.neighbour);
  };
  const nearest = (x, y) => {
    const { a, d } = toCanvas(skyPlot);
    const distance = (row) =>
      Math.hypot(a * (places[row][0] - x), d * (places[row][1] - y)) / devicePixelRatio;
    return shown.reduce(
      (best, row) => (distance(row) < (best === undefined ? CLICK_PIXELS : distance(best)) ? row : best),
      undefined,
    );
  };
  const readout = (x, y, row = nearest(x, y)) =>
    row === undefined ? "" : `${data.id[row]} ${data.name[row]}`;
  skyPlaces = places;
  skyPlot = makeFrame(overview.sky.box, x, y, {
    isSquare: Boolean(data.sky.shape),
    axes,
    over,
    readout,
    onClick: (x, y) => goToRow(nearest(x, y)),
  });
}

// Many sources take a while to draw, so the map waits for a pause.
function updateSky() {
  clearTimeout(skyTimer);
  skyTimer = setTimeout(
    () => !list.isOpen && overview.sky.getBoundingClientRect().bottom > 0 && skyPlot?.redraw(),
    200,
  );
}

async function drawNoise() {
  const { x, y, xlabel, ylabel } = await unpack(data.noise);
  const [typical, most] = quantiles(y, 0.5, 1);
  const series = [x, y].map((values) =>
    Array.from(x.at(-1) < x[0] ? values.toReversed() : values, (value) =>
      Number.isNaN(value) ? null : value,
    ),
  );
  makePlot(overview.noise.box, series, {
    scales: { x: { time: false }, y: { range: [0, 1.15 * Math.min(most, 10 * typical)] } },
    series: [{}, { stroke: COLOURS[""], points: { show: false } }],
    axes: [axis(xlabel, false), axis(ylabel, true)],
    cursor: { x: true, drag: { x: true, y: false } },
  });
}

function drawPeaks() {
  const { edges, listed, negative, positive } = data.peaks;
  const paths = uPlot.paths.stepped({ align: 1 });
  const LOWEST = 0.5;
  const counts = [listed, negative, positive].map((each) =>
    [...each, each.at(-1)].map((count) => count || LOWEST),
  );
  const curve = (name, stroke, fill) => ({ name, stroke, fill, paths, width: 1.5, points: { show: false } });
  const powers = {
    splits: () =>
      indices(10)
        .map((power) => 10 ** power)
        .filter((tick) => tick <= 2 * Math.max(...counts.flat(), 6)),
    filter: (_, ticks) => ticks,
  };
  showLegend(
    overview.peaks,
    makePlot(overview.peaks.box, [edges, ...counts], {
      scales: { x: { time: false }, y: { distr: 3, range: [LOWEST, 2 * Math.max(...counts.flat(), 6)] } },
      series: [
        {},
        curve("listed", "#c5d7f5", "#c5d7f5"),
        curve("negative", COLOURS.reject),
        curve("positive", COLOURS[""]),
      ],
      axes: [axis("|S/N|; the last bin holds all above", false), axis("peaks", true, powers)],
    }),
  );
}

function drawOverview() {
  $("overview").replaceChildren(...Object.values(overview).filter(Boolean));
  overview.sky.note.textContent = "click a source to go to it";
  drawSky();
  if (data.noise) drawNoise();
  if (data.peaks) drawPeaks();
}
