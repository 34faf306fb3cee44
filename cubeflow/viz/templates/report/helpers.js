// Elements, numbers and arrays. Text enters the page only through `element` and `textContent`, so it stays
// text.

const $ = (id) => document.getElementById(id);
const embedded = (id) => JSON.parse($(id).textContent);

// A page that has failed must not look as if it worked.
for (const kind of ["error", "unhandledrejection"]) {
  addEventListener(
    kind,
    ({ error, reason }) =>
      (error ?? reason) && ($("crash").textContent = `The page has failed, so reload it: ${error ?? reason}`),
  );
}

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const indices = (length) => Array.from({ length }, (_, at) => at);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function bytesOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

// With at most so many digits, and an exponent only where it is shorter.
function short(value, digits = 3) {
  if (!Number.isFinite(value)) return "";
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(digits));
  return size && (size < 1e-3 || size >= 1e6) ? rounded.toExponential().replace("e+", "e") : String(rounded);
}

// To the second digit of the error.
function withError(value, error) {
  if (!(error > 0)) return Number.isInteger(value) && Math.abs(value) < 1e9 ? String(value) : short(value, 5);
  const power = Math.floor(Math.log10(Math.max(Math.abs(value), error)));
  const shift = power < -4 || power > 5 ? power : 0;
  const decimals = clamp(1 - Math.floor(Math.log10(error)) + shift, 0, 12);
  const text = [value, error].map((each) => (each / 10 ** shift).toFixed(decimals)).join(" ± ");
  return shift ? `(${text})e${shift}` : text;
}

function sexagesimal(value, decimals, sign = "") {
  const ticks = Math.round(Math.abs(value) * 3600 * 10 ** decimals);
  const seconds = ticks / 10 ** decimals;
  const two = (number) => String(Math.floor(number)).padStart(2, "0");
  return `${value < 0 ? "−" : sign}${two(seconds / 3600)}:${two((seconds / 60) % 60)}:${(seconds % 60).toFixed(decimals).padStart(3 + decimals, "0")}`;
}

// The values below which these shares of the known ones lie.
function quantiles(values, ...shares) {
  const sorted = new Float64Array(values).sort();
  const last = sorted.findLastIndex(Number.isFinite); // NaN sorts last
  return shares.map((share) => (last < 0 ? NaN : sorted[Math.round(share * last)]));
}

// The value at a fractional index, continued straight beyond the ends.
function valueAt(values, index) {
  const at = clamp(Math.floor(index), 0, values.length - 2);
  return values[at] + (index - at) * (values[at + 1] - values[at]);
}

// The fractional index of a value, among values that only rise or only fall.
function indexAt(values, value) {
  let [low, high] = [0, values.length - 1];
  const rises = values[high] > values[low];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (values[middle] < value === rises) low = middle;
    else high = middle;
  }
  return low + (value - values[low]) / (values[high] - values[low]);
}

// The mean of the known values in every `factor` rows, each of which has `width` values.
function binned(values, factor, width = 1) {
  const rows = values.length / width;
  const means = new Float64Array(Math.ceil(rows / factor) * width);
  for (let at = 0; at < means.length; at++) {
    let [sum, count] = [0, 0];
    for (let row = Math.floor(at / width) * factor, last = Math.min(row + factor, rows); row < last; row++) {
      const value = values[row * width + (at % width)];
      if (!Number.isNaN(value)) [sum, count] = [sum + value, count + 1];
    }
    means[at] = sum / count;
  }
  return means;
}
