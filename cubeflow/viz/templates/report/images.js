// Images and contours on a canvas. An image is an array with a `shape` of (rows, columns), and its first row
// is the lowest.
// A `place` is a DOMMatrix from the image's pixels, each a unit square, to the canvas.

const COLOURS = {
  "": "#2563c9",
  accept: "#12805c",
  reject: "#c8372d",
  ink: "#1d2430",
  soft: "#5b6577",
  rule: "#d9dee6",
  mask: "#4fe3d0",
  band: "#d7f5f0",
  line: "#0b7a6b",
  absorption: "#7a4fc9",
  neighbour: "#e07b00",
  model: "#d6336c",
};
const PALETTES = {
  heat: [
    [8, 6, 26],
    [66, 18, 104],
    [147, 38, 103],
    [221, 81, 58],
    [252, 165, 10],
    [252, 255, 190],
  ],
  paper: [
    [255, 255, 255],
    [160, 166, 176],
    [20, 24, 32],
  ],
  doppler: [
    [33, 76, 172],
    [103, 169, 215],
    [232, 228, 190],
    [240, 135, 85],
    [178, 24, 43],
  ],
  sea: [
    [68, 1, 84],
    [59, 82, 139],
    [33, 145, 140],
    [94, 201, 98],
    [253, 231, 37],
  ],
};

const NOISE_SAMPLES = 5000;
const sheet = element("canvas").getContext("2d", { willReadFrequently: true });
const shaped = (values, shape) => Object.assign(values, { shape });

// From below the noise to the peak within the mask. With a `sign` of -1, the peak is the deepest dip.
function noisyRange(image, mask, sign = 1) {
  const stride = Math.ceil(image.length / NOISE_SAMPLES);
  const opposite = [];
  for (let at = 0; at < image.length; at += stride)
    if (sign * image[at] < 0) opposite.push(Math.abs(image[at]));
  const sigma = 1.4826 * quantiles(opposite, 0.5)[0] || 0;
  // Where a neighbour lights up the whole image, no noise shows.
  let peak =
    opposite.length * stride > 0.05 * image.length
      ? 4.5 * sigma
      : Math.abs(quantiles(image, 0.5 + 0.4 * sign)[0]) || 0;
  for (let at = 0; at < image.length; at++)
    if (mask[at] > 0 && sign * image[at] > peak) peak = sign * image[at];
  return [-2.5 * sigma * sign, peak * sign];
}

// The first of `range` takes the palette's first colour. Blanks stay clear.
function paintImage(pen, image, place, palette, [low, high]) {
  const [rows, columns] = image.shape;
  const pixels = new ImageData(columns, rows);
  const last = palette.length - 1;
  image.forEach((value, at) => {
    if (Number.isNaN(value)) return;
    const level = clamp((value - low) / (high - low || 1), 0, 1) * last;
    const stop = Math.min(Math.floor(level), last - 1);
    for (let k = 0; k < 3; k++)
      pixels.data[4 * at + k] = palette[stop][k] + (palette[stop + 1][k] - palette[stop][k]) * (level - stop);
    pixels.data[4 * at + 3] = 255;
  });
  Object.assign(sheet.canvas, { width: columns, height: rows });
  sheet.putImageData(pixels, 0, 0);
  pen.save();
  pen.setTransform(place);
  pen.imageSmoothingEnabled = Math.hypot(place.a, place.b) < 1;
  pen.drawImage(sheet.canvas, 0, 0);
  pen.restore();
}

// By marching squares. The image counts as zero where it is blank, and beyond its edges.
function contour(image, level) {
  const [rows, columns] = image.shape;
  const path = new Path2D();
  const value = (x, y) => (x >= 0 && x < columns && image[y * columns + x]) || 0;
  for (let y = -1; y < rows; y++) {
    for (let x = -1; x < columns; x++) {
      const above =
        (value(x, y) > level) +
        (value(x + 1, y) > level) +
        (value(x, y + 1) > level) +
        (value(x + 1, y + 1) > level);
      if (above % 4 === 0) continue;
      const corners = [
        [x, y],
        [x + 1, y],
        [x + 1, y + 1],
        [x, y + 1],
      ];
      let crossings = 0;
      corners.forEach((from, side) => {
        const to = corners[(side + 1) % 4];
        const [a, b] = [value(...from) - level, value(...to) - level];
        if (a > 0 !== b > 0)
          path[crossings++ % 2 ? "lineTo" : "moveTo"](
            ...from.map((start, k) => start + 0.5 + ((to[k] - start) * a) / (a - b)),
          );
      });
    }
  }
  return path;
}

function strokePath(pen, path, place, colour, width = 1.2, dashes = []) {
  const placed = new Path2D();
  placed.addPath(path, place);
  pen.save();
  pen.setLineDash(dashes.map((length) => length * devicePixelRatio));
  Object.assign(pen, { strokeStyle: colour, lineWidth: width * devicePixelRatio, lineCap: "round" }).stroke(
    placed,
  );
  pen.restore();
}

// With an edge, so that it can be read on any background. The point is in the canvas's pixels.
function writeText(pen, text, x, y, colour, { align = "left", edge = "white" } = {}) {
  pen.save();
  Object.assign(pen, {
    font: `${11 * devicePixelRatio}px system-ui, sans-serif`,
    textAlign: align,
    textBaseline: "middle",
    lineJoin: "round",
  });
  Object.assign(pen, { fillStyle: colour, strokeStyle: edge, lineWidth: 3 * devicePixelRatio });
  pen.strokeText(text, x, y);
  pen.fillText(text, x, y);
  pen.restore();
}

function colourScale(palette, range, unit) {
  const stops = palette.map((colour) => `rgb(${colour})`);
  const ends = [...range];
  if (ends[0] > ends[1]) [stops, ends].forEach((each) => each.reverse());
  const digits = clamp(3 + Math.floor(Math.log10(Math.abs(ends[1] / (ends[1] - ends[0])))), 3, 9) || 3;
  const texts = [short(ends[0], digits), unit, short(ends[1], digits)].map((text) =>
    element("span", {}, text),
  );
  return element(
    "div",
    { className: "scale" },
    element("div", { style: `background: linear-gradient(90deg, ${stops})` }),
    element("div", {}, ...texts),
  );
}
