// Drawing on canvases. A picture's byte is 0 for a blank, or a level from 1 to 127, plus 128 inside the mask.

const COLOURS = { "": "#2563c9", accept: "#12805c", reject: "#c8372d", ink: "#1d2430", soft: "#667085", rule: "#d9dee6" };
const paletteOf = (...ramp) => Array.from({ length: 128 }, (_, level) => {
  const place = ((level - 1) / 126) * (ramp.length - 1), stop = Math.min(Math.floor(place), ramp.length - 2);
  return [...(level ? ramp[stop].map((from, k) => from + (ramp[stop + 1][k] - from) * (place - stop)) : [225, 228, 233]), 255];
});
const HEAT = paletteOf([8, 6, 26], [66, 18, 104], [147, 38, 103], [221, 81, 58], [252, 165, 10], [252, 255, 190]);
const PAPER = paletteOf([255, 255, 255], [170, 178, 190], [29, 36, 48]);

const bytesOf = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
const short = (value) => {
  const size = Math.abs(value);
  return size && (size < 1e-3 || size >= 1e7) ? Number(value.toPrecision(3)).toExponential() : String(Number(value.toPrecision(8)));
};

function penOf(canvas, box = canvas.getBoundingClientRect()) {
  const { width, height } = box, scale = window.devicePixelRatio || 1;
  [canvas.width, canvas.height] = [Math.round(width * scale), Math.round(height * scale)];
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  pen.font = "11px system-ui, sans-serif";
  return { pen, width, height };
}

function roundTicks(low, high, most) {
  const rough = (high - low) / most, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough), ticks = [];
  for (let n = Math.ceil(low / step); n * step <= high && ticks.length <= most; n++) ticks.push([n * step, short(n * step)]);
  return ticks;
}

// Draws the axes in `box`, clips to it, and gives the maps from values to the canvas.
function frame(pen, [left, top, right, bottom], [x0, x1], [y0, y1], { xTicks, yTicks, labels = [] }) {
  const x = (value) => left + ((value - x0) / (x1 - x0 || 1)) * (right - left);
  const y = (value) => bottom - ((value - y0) / (y1 - y0 || 1)) * (bottom - top);
  Object.assign(pen, { strokeStyle: COLOURS.rule, fillStyle: COLOURS.soft, textAlign: "center", textBaseline: "top" });
  pen.strokeRect(left, top, right - left, bottom - top);
  for (const [value, text] of xTicks ?? roundTicks(x0, x1, Math.max((right - left) / 55, 3))) {
    pen.fillRect(x(value) - 0.5, bottom, 1, 3);
    pen.fillText(text, x(value), bottom + 4);
  }
  pen.fillText(labels[0] ?? "", (left + right) / 2, bottom + 19);
  Object.assign(pen, { textAlign: "right", textBaseline: "middle" });
  let widest = 0;
  for (const [value, text] of yTicks ?? roundTicks(y0, y1, Math.max((bottom - top) / 40, 5))) {
    pen.fillRect(left - 3, y(value) - 0.5, 3, 1);
    pen.fillText(text, left - 5, y(value));
    widest = Math.max(widest, pen.measureText(text).width);
  }
  pen.save();
  pen.translate(Math.max(left - widest - 18, 7), (top + bottom) / 2);
  pen.rotate(-Math.PI / 2);
  pen.textAlign = "center";
  pen.fillText(labels[1] ?? "", 0, 0);
  pen.restore();
  pen.beginPath();
  pen.rect(left, top, right - left, bottom - top);
  pen.clip();
  return { x, y };
}

// A line through points; a null breaks it.
function stroke(pen, colour, points, width = 1.2) {
  pen.beginPath();
  points.forEach((point, at) => point && (points[at - 1] ? pen.lineTo(...point) : pen.moveTo(...point)));
  Object.assign(pen, { strokeStyle: colour, lineWidth: width }).stroke();
}

function paint(pen, picture, palette, [left, top, width, height]) {
  const levels = bytesOf(picture.data), { width: columns, height: rows } = picture;
  const pixels = new ImageData(columns, rows), sheet = Object.assign(document.createElement("canvas"), { width: columns, height: rows });
  levels.forEach((byte, at) => pixels.data.set(palette[byte & 127], 4 * ((rows - 1 - Math.floor(at / columns)) * columns + (at % columns))));
  sheet.getContext("2d").putImageData(pixels, 0, 0);
  pen.imageSmoothingEnabled = false;
  pen.drawImage(sheet, left, top, width, height);
  const inside = (i, j) => i >= 0 && i < columns && levels[j * columns + i] > 127;
  const corner = (i, j) => [left + (i * width) / columns, top + height - (j * height) / rows], edges = [];
  for (let j = 0; j <= rows; j++) {
    for (let i = 0; i <= columns; i++) {
      if (inside(i, j) !== inside(i - 1, j)) edges.push(corner(i, j), corner(i, j + 1), null);
      if (inside(i, j) !== inside(i, j - 1)) edges.push(corner(i, j), corner(i + 1, j), null);
    }
  }
  stroke(pen, "#6ff0e0", edges, 1);
}

function drawPicture({ pen, width, height }, picture) {
  const scale = Math.min(width / picture.width, height / picture.height);
  const [w, h] = picture.stretch ? [width, height] : [scale * picture.width, scale * picture.height];
  paint(pen, picture, HEAT, [(width - w) / 2, (height - h) / 2, w, h]);
}

function drawSpectrum({ pen, width, height }, { data, span, range: [low, high], bands }) {
  const levels = bytesOf(data), count = levels.length / 2, room = 0.08 * (high - low);
  const { x, y } = frame(pen, [50, 5, width - 8, height - 17], span, [low - room, high + room], {});
  const edge = (at) => x(span[0] + (at / count) * (span[1] - span[0])), value = (byte) => low + ((byte - 1) / 254) * (high - low);
  const steps = [];
  for (const [from, to] of bands) Object.assign(pen, { fillStyle: "#d7f5f0" }).fillRect(x(from) - 1, 0, x(to) - x(from) + 2, height);
  pen.fillStyle = "#66708530";
  for (let at = 0; at < count; at++) {
    const sigma = value(levels[count + at]), level = y(value(levels[at]));
    if (levels[at]) pen.fillRect(edge(at), y(sigma), edge(at + 1) - edge(at), y(-sigma) - y(sigma));
    steps.push(...(levels[at] ? [[edge(at), level], [edge(at + 1), level]] : [null]));
  }
  stroke(pen, COLOURS.soft, [[0, y(0)], [width, y(0)]], 0.5);
  stroke(pen, COLOURS.ink, steps, count > 150 ? 0.7 : 1.2);
  Object.assign(pen, { fillStyle: COLOURS.accept, textAlign: "left", textBaseline: "top" });
  const rows = [[], [], []]; // a label takes the first row with room for it, and a weak line may get none
  for (const [, to, label] of bands) {
    const size = pen.measureText(label).width, start = Math.min(x(to) + 2, width - 10 - size);
    const row = rows.findIndex((taken) => taken.every(([left, right]) => start > right || start + size < left));
    if (row < 0) continue;
    rows[row].push([start - 3, start + size + 3]);
    pen.fillText(label, start, 7 + 11 * row);
  }
}

function drawNoise(canvas, curve) {
  const { pen, width, height } = penOf(canvas), sorted = curve.y.filter((value) => value !== null).sort((a, b) => a - b);
  const top = 1.15 * Math.min(sorted.at(-1), 10 * sorted[sorted.length >> 1]), ends = [curve.x[0], curve.x.at(-1)].sort((a, b) => a - b);
  const { x, y } = frame(pen, [66, 8, width - 14, height - 34], ends, [0, top], { labels: [curve.xlabel, curve.ylabel] });
  stroke(pen, COLOURS[""], curve.x.map((at, k) => (curve.y[k] === null ? null : [x(at), y(curve.y[k])])));
}

function drawPeaks(canvas, { edges, positive, negative, listed }) {
  const { pen, width, height } = penOf(canvas), top = Math.log10(Math.max(...positive, ...negative, ...listed, 6)) + 0.3;
  const yTicks = Array.from({ length: Math.floor(top) + 1 }, (_, power) => [power, short(10 ** power)]);
  const labels = ["|S/N|; the last bin holds all above", "peaks"];
  const { x, y } = frame(pen, [66, 8, width - 14, height - 34], [edges[0], edges.at(-1)], [-0.3, top], { yTicks, labels });
  const level = (count) => y(Math.log10(count || 0.1)), pale = "#c5d7f5";
  pen.fillStyle = pale;
  listed.forEach((count, k) => pen.fillRect(x(edges[k]), level(count), x(edges[k + 1]) - x(edges[k]), height));
  for (const [counts, colour] of [[negative, COLOURS.reject], [positive, COLOURS[""]]]) {
    stroke(pen, colour, counts.flatMap((count, k) => [[x(edges[k]), level(count)], [x(edges[k + 1]), level(count)]]), 1.6);
  }
  pen.textAlign = "left";
  [["positive", COLOURS[""]], ["negative", COLOURS.reject], ["in the catalogue", pale]].forEach(([text, colour], k) => {
    Object.assign(pen, { fillStyle: colour }).fillRect(width - 170, 19 + 16 * k, 14, 6);
    Object.assign(pen, { fillStyle: COLOURS.ink }).fillText(text, width - 150, 22 + 16 * k);
  });
}

// Gives each source's place on the canvas. `shown` are the sources to draw.
function drawSky(canvas, sky, shown, marks, current) {
  const { pen, width, height } = penOf(canvas), scale = Math.min((width - 76) / sky.width, (height - 42) / sky.height);
  const left = 66 + (width - 76 - scale * sky.width) / 2, bottom = 8 + (height - 42 + scale * sky.height) / 2;
  const box = [left, bottom - scale * sky.height, left + scale * sky.width, bottom];
  const { x, y } = frame(pen, box, [-0.5, sky.width - 0.5], [-0.5, sky.height - 0.5], { xTicks: sky.ticks[0], yTicks: sky.ticks[1], labels: sky.labels });
  if (sky.image) {
    const [w, h] = [sky.image.width, sky.image.height].map((size) => size * sky.image.factor * scale);
    paint(pen, sky.image, PAPER, [left, bottom - h, w, h]);
    Object.assign(pen, { strokeStyle: COLOURS.rule }).strokeRect(box[0], box[1], box[2] - box[0], box[3] - box[1]);
  }
  const radius = Math.min(45 / Math.sqrt(shown.length), 7), place = (at) => [x(sky.x[at]), y(sky.y[at])];
  const ring = (at, size, colour, lineWidth) => {
    pen.beginPath();
    pen.arc(...place(at), size, 0, 7);
    Object.assign(pen, { strokeStyle: colour, lineWidth }).stroke();
  };
  for (const verdict of ["", "accept", "reject"]) {
    pen.fillStyle = COLOURS[verdict];
    for (const at of shown.filter((each) => marks[each] === verdict)) {
      if (radius > 2) ring(at, radius, COLOURS[verdict], 1.3);
      else pen.fillRect(Math.round(x(sky.x[at])), Math.round(y(sky.y[at])), verdict ? 3 : 1.5, verdict ? 3 : 1.5);
    }
  }
  if (current !== undefined) ring(current, radius + 5, "#f59e0b", 2.5);
  return place;
}
