// A radio source's pictures: on its card, and in its full view.
// Channels count from the first of the source's spectrum. A `scene` is the full view's state: see
// full_view.js.

const channelEdges = (spectrum, first, stop) =>
  [first, stop].map((channel) => valueAt(spectrum.x, channel - 0.5));

function drawSlice(box, view, slice, bin, withAxes) {
  const { spectrum, frame } = view;
  const [rows, columns] = slice.image.shape;
  const factor = Math.max(Math.round(bin / slice.bin), 1);
  const [image, mask] = [slice.image, slice.mask].map((values) =>
    shaped(binned(values, factor, columns), [Math.ceil(rows / factor), columns]),
  );
  const [unit, perUnit] = angleUnit(frame);
  const [left, step] = slice.offsets.map((offset) => offset / perUnit);
  const [bottom, top] = channelEdges(spectrum, slice.first, slice.first + rows * slice.bin);
  const range = noisyRange(image, mask, view.sign);
  const pixels = new DOMMatrix([step, 0, 0, ((top - bottom) * factor) / rows, left, bottom]);
  const over = (pen, plot) => {
    paintImage(pen, image, toCanvas(plot).multiply(pixels), PALETTES.heat, range);
    strokePath(pen, contour(mask, 0.5), toCanvas(plot).multiply(pixels), COLOURS.mask, 1);
  };
  const axes = [axis(`offset (${unit})`, false, { space: 36 }), axis(spectrum.label, true)];
  const readout = (offset, at) => `${short(offset)} ${unit}, ${short(at, 6)}`;
  makeFrame(
    box,
    [left, left + step * columns],
    [bottom, top].sort((a, b) => a - b),
    { over, ...(withAxes ? { axes, readout, padding: [7, 8, 0, 0] } : NO_AXES) },
  );
  return range;
}

const shadeLine =
  ({ spectrum }) =>
  (pen, plot) =>
    shadeBand(pen, plot, channelEdges(spectrum, ...spectrum.band), COLOURS.band);

const RADIO = {
  card: () => ["map", "slice", "spectrum"].map((name) => ({ caption: name, className: name })),

  drawCard(row, view, [map, slice, spectrum]) {
    const [unit, perUnit] = angleUnit(view.frame);
    const [from, to] = extentOf(view.frame)[0];
    const [first, stop] = view.spectrum.band;
    const margin = Math.max(1.5 * (stop - first), 24);
    const near = channelEdges(
      view.spectrum,
      Math.max(first - margin, 0),
      Math.min(stop + margin, view.spectrum.x.length),
    );
    drawMap(map.box, row, view, view.maps[0]);
    drawSlice(slice.box, view, view.slices[0], view.bin, false);
    drawSpectrum(spectrum.box, view.spectrum, {
      bin: view.bin,
      small: true,
      under: shadeLine(view),
      range: near.sort((a, b) => a - b),
    });
    map.caption.textContent = `map, ${Math.round(Math.abs(to - from) / perUnit)} ${unit}`;
    spectrum.caption.textContent = [view.spectrum.unit, view.spectrum.label].filter(Boolean).join(" by ");
  },

  // In the order in which they stand. Each is drawn again when a part of the scene that it `follows` changes.
  panels({ view }) {
    const maps = view.maps.map((map) => ({
      title: map.title,
      follows: [],
      draw: (figure, scene) => fillMapPanel(figure, scene, map),
    }));
    const slices = view.slices.map((slice) => ({
      title: `Slice at ${slice.pa}°`,
      follows: ["bin"],
      draw(figure, { bin }) {
        figure.querySelector(".scale")?.remove();
        figure.append(colourScale(PALETTES.heat, drawSlice(figure.box, view, slice, bin, true), slice.unit));
      },
    }));
    const channel = view.channels
      ? [{ title: "Channel", follows: ["bin", "channel"], draw: drawChannel }]
      : [];
    const spectrum = {
      title: "Spectrum",
      className: "spectrum",
      follows: ["bin", "channel"],
      draw: drawRadioSpectrum,
    };
    return [...maps.slice(0, 3), ...channel, slices[0], spectrum, ...maps.slice(3), ...slices.slice(1)];
  },
};

// The first and the last plus one of the channel maps that are shown together.
function shownPlanes({ view: { channels }, bin, channel }) {
  const count = clamp(Math.round(bin / channels.bin), 1, channels.cube.shape[0]);
  const first = clamp(
    Math.round((channel - channels.first) / channels.bin - (count - 1) / 2),
    0,
    channels.cube.shape[0] - count,
  );
  return [first, first + count];
}

const shownChannels = (scene) =>
  shownPlanes(scene).map((plane) => scene.view.channels.first + plane * scene.view.channels.bin);

function drawChannel(figure, scene) {
  const { channels, spectrum, sign } = scene.view;
  const [first, stop] = shownPlanes(scene);
  const [, rows, columns] = channels.cube.shape;
  const size = rows * columns;
  const [image, outline] = [channels.cube, channels.mask].map((cube) =>
    shaped(binned(cube.subarray(first * size, stop * size), stop - first, size), [rows, columns]),
  );
  // One scale serves all channels. Binning lowers their noise.
  const [low, high] = (channels.range ??= noisyRange(channels.cube, channels.mask, sign));
  const gain = Math.sqrt(stop - first);
  const range = [low / gain, sign * Math.max((sign * high) / Math.sqrt(gain), (-1.8 * sign * low) / gain)];
  const [from, to] = shownChannels(scene);
  const origin = Math.round(numberOf("z", scene.row) - spectrum.centre); // as the catalogue counts them
  const centre = valueAt(spectrum.x, (from + to - 1) / 2);
  const unit = spectrum.label.match(/\((.*)\)/)?.[1] ?? "";
  figure.note.textContent = `${origin + from}${to - from > 1 ? `–${origin + to - 1}` : ""}, ${short(centre, unit === "km/s" ? 5 : 6)} ${unit}`;
  fillMapPanel(figure, scene, {
    kind: "sum",
    image,
    outline,
    range,
    scale: channels.scale,
    unit: channels.unit,
  });
}

function drawRadioSpectrum(figure, scene) {
  const { row, view, neighbours } = scene;
  const { spectrum } = view;
  const cubes = columns.get("cube")?.texts;
  const curves = [
    { name: "in the mask", values: spectrum.masked, colour: COLOURS.line },
    { name: "with background", values: spectrum.raw, colour: COLOURS.model, width: 0.8 },
  ];
  const markers = neighbours
    .filter((each) => cubes?.[each.row] === cubes?.[row])
    .map(({ row: other }) => {
      const x = valueAt(spectrum.x, spectrum.centre + numberOf("z", other) - numberOf("z", row));
      return { x, text: `neighbour ${data.id[other]}`, colour: COLOURS.neighbour, dashes: [4, 3] };
    });
  const under = (pen, plot) => {
    shadeLine(view)(pen, plot);
    if (view.channels) shadeBand(pen, plot, channelEdges(spectrum, ...shownChannels(scene)), "#2563c940");
  };
  showLegend(
    figure,
    drawSpectrum(figure.box, spectrum, {
      bin: scene.bin,
      name: view.sign < 0 ? "of one pixel" : "in the outline",
      curves: curves.filter(({ values }) => values),
      top: spectrum.other,
      under,
      over: (pen, plot) =>
        drawMarkers(pen, plot, [
          ...markers,
          { x: valueAt(spectrum.x, spectrum.centre), text: "", colour: COLOURS.line },
        ]),
      range: scene.zoom,
      onZoom: (range) => (scene.zoom = range),
      onClick: (x) => changeScene({ channel: Math.round(indexAt(spectrum.x, x)) }),
    }),
  );
}
