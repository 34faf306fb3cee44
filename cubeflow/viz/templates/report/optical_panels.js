// An optical source's pictures: on its card, and in its full view. A `scene` is the full view's state: see
// full_view.js.

const MOST_STAMPS = 6;
const STAMP_KMS = 1500;
const SNAP_PIXELS = 6;
const MODEL_WAIT_MS = 250;

// Wide enough for the line and its surroundings, however coarse the spectrum.
function aroundLine(spectrum, x) {
  const half = Math.max((x * STAMP_KMS) / KMS, 12 * Math.abs(spectrum.x[1] - spectrum.x[0]));
  return [x - half, x + half];
}

function modelCurves({ view: { spectrum }, redshift }) {
  const model = spectrum.models.find((each) => areSame(each.redshift, redshift));
  return model ? [{ name: "model", values: model.flux, colour: COLOURS.model, width: 1.1 }] : [];
}

// A server fits a model at any redshift, once the user has stopped at it.
function requestModel(asked) {
  const { row, redshift, view } = asked;
  const isCurrent = () => scene === asked && areSame(scene.redshift, redshift);
  setTimeout(async () => {
    if (!isCurrent() || modelCurves(asked).length) return;
    const answer = await askServer("views", { rows: [row], redshift }).catch(() => null);
    const model = await unpack(answer?.views[0]);
    if (model) view.spectrum.models.push(model);
    if (model && isCurrent()) drawPanels(["redshift"]);
  }, MODEL_WAIT_MS);
}

const OPTICAL = {
  card(row) {
    const whole = { caption: "spectrum", className: data.lines[row].length ? "spectrum wide" : "spectrum" };
    return data.lines[row].length
      ? [
          { caption: "line" },
          { caption: "white light" },
          { caption: "strongest line", className: "spectrum" },
          whole,
        ]
      : [{ caption: "white light" }, whole];
  },

  drawCard(row, view, figures) {
    const { spectrum } = view;
    const markers = lineMarkers(row, spectrum, redshiftOf(row));
    const [strongest] = data.lines[row];
    const whole = figures.at(-1);
    const style = { small: true, headroom: 0.25, over: (pen, plot) => drawMarkers(pen, plot, markers, 2) };
    view.maps.slice(0, strongest ? 2 : 1).forEach((map, at) => {
      drawMap(figures[at].box, row, view, map);
      figures[at].caption.textContent = map.title;
    });
    if (strongest)
      drawSpectrum(figures[2].box, spectrum, { ...style, bin: 1, range: aroundLine(spectrum, strongest[0]) });
    drawSpectrum(whole.box, spectrum, {
      ...style,
      bin: Math.ceil(spectrum.x.length / Math.max(whole.box.clientWidth, 100)),
    });
    whole.caption.textContent = [spectrum.unit, spectrum.label].filter(Boolean).join(" by ");
  },

  panels: ({ view }) => [
    {
      title: "Spectrum",
      className: "spectrum whole",
      follows: ["bin", "redshift", "chosen"],
      draw: drawOpticalSpectrum,
    },
    { className: "stamps", follows: ["redshift"], draw: drawStamps },
    ...view.maps.map((map) => ({
      title: map.title,
      follows: [],
      draw: (figure, scene) => fillMapPanel(figure, scene, map),
    })),
  ],
};

function drawOpticalSpectrum(figure, scene) {
  const {
    row,
    view: { spectrum },
    redshift,
    neighbours,
    chosen,
  } = scene;
  const markers = lineMarkers(row, spectrum, redshift, neighbours);
  const over = (pen, plot) => {
    drawMarkers(pen, plot, markers, 4);
    if (chosen)
      writeText(
        pen,
        "▲",
        plot.valToPos(chosen, "x", true),
        plot.bbox.top + plot.bbox.height - 5 * devicePixelRatio,
        COLOURS[""],
        { align: "center" },
      );
  };
  // A click near a measured line chooses that line.
  const onClick = (x, _, plot) => {
    const near = data.lines[row].find(
      ([wavelength]) => Math.abs(plot.valToPos(wavelength, "x") - plot.valToPos(x, "x")) < SNAP_PIXELS,
    );
    changeScene({ chosen: near?.[0] ?? x });
  };
  const perUnit = spectrum.vacuum[0] / (1 + redshift) < data.infrared ? 1 : 1e4;
  const top = Number.isFinite(redshift)
    ? {
        x: spectrum.vacuum.map((each) => each / (1 + redshift) / perUnit),
        label: `at rest, in vacuum (${perUnit > 1 ? "µm" : "Å"})`,
      }
    : undefined;
  const curves = modelCurves(scene);
  scene.plot = drawSpectrum(figure.box, spectrum, {
    bin: scene.bin,
    curves,
    headroom: 0.3,
    top,
    over,
    onClick,
    range: scene.zoom,
    onZoom: (range) => (scene.zoom = range),
  });
  showLegend(figure, scene.plot);
  if (curves.length || Number.isNaN(redshift)) return;
  figure.note.append(
    isServed ? "fitting the model…" : "this page has no model at this redshift; --serve fits any",
  );
  if (isServed) requestModel(scene);
}

// The spectrum around each of the lines that say most about the redshift: those measured, and then those
// expected.
function drawStamps(holder, scene) {
  const {
    row,
    view: { spectrum },
    redshift,
    neighbours,
  } = scene;
  const expected = expectedLines(row, spectrum, redshift);
  const measured = expected
    .filter(({ snr }) => snr)
    .sort((a, b) => b.snr - a.snr)
    .slice(0, MOST_STAMPS - 2);
  const unnamed = data.lines[row].map(([x, , snr]) => ({ x, snr, name: wavelengthText(x) }));
  const lines = [];
  const isSeen = ({ x }) => lines.some((line) => Math.abs(line.x / x - 1) * KMS < STAMP_KMS * 0.8);
  const hasData = ({ x }) => Number.isFinite(spectrum.flux[Math.round(indexAt(spectrum.x, x))]);
  const telling = data.lines[row].length
    ? expected
    : expected.toSorted((a, b) => !a.absorption - !b.absorption);
  for (const line of [...measured, ...unnamed.slice(0, 2), ...telling])
    if (lines.length < MOST_STAMPS && !isSeen(line) && hasData(line)) lines.push(line);
  const figures = lines.sort((a, b) => a.x - b.x).map(({ name }) => panel(prettyLine(name)));
  const markers = lineMarkers(row, spectrum, redshift, neighbours);
  holder.replaceChildren(...figures);
  lines.forEach(({ x, snr }, at) => {
    const range = aroundLine(spectrum, x);
    const over = (pen, plot) => drawMarkers(pen, plot, markers, 0);
    figures[at].note.textContent = snr ? `S/N ${short(snr, 2)}` : "";
    drawSpectrum(figures[at].box, spectrum, {
      bin: 1,
      small: true,
      curves: modelCurves(scene),
      range,
      over,
      onClick: () => scene.plot.zoom(range),
    });
  });
}
