// The table of sources. A `row` counts the catalogue's rows, and then those of the absorption lines.

const data = embedded("data");
const everyone = indices(data.id.length);
const isOptical = data.lines !== null;
const columns = new Map(data.columns.map((column) => [column.name, column]));
const KMS = 299792.458;
const ARCSEC = Math.PI / 180 / 3600;

// A column's numbers, NaN where unknown. They are decoded when first needed.
function numbersOf(name) {
  const column = columns.get(name);
  if (column?.data === undefined) return undefined;
  return (column.values ??= new (column.bytes === 4 ? Float32Array : Float64Array)(
    bytesOf(column.data).buffer,
  ));
}

const numberOf = (name, row) => numbersOf(name)?.[row] ?? NaN;
const isAbsorber = (row) => row >= data.sources;
const flagsOf = (row) => data.flags.filter(({ bit }) => data.flag[row] & bit);
const withUnit = (text, unit) => (text && unit ? `${text} ${/^\d/.test(unit) ? "× " : ""}${unit}` : text);

// As on a card. `format` is Python's, such as .2f or .3g.
function briefText({ name, unit, format, texts }, row) {
  if (texts) return texts[row];
  const value = numberOf(name, row);
  const digits = parseInt(format.slice(1));
  return Number.isNaN(value)
    ? ""
    : withUnit(format.endsWith("f") ? value.toFixed(digits) : short(value, digits), unit);
}

function fullText(column, row) {
  if (column.texts) return column.texts[row];
  const value = numberOf(column.name, row);
  const isEdited = column.name === "redshift" && isOptical && !areSame(value, searchedRedshift(row));
  const error = isEdited ? NaN : numberOf(`${column.name}_err`, row);
  if (Number.isNaN(value)) return "";
  return column.format && !(error > 0)
    ? briefText(column, row)
    : withUnit(withError(value, error), column.unit);
}

const skyOf = (row) => data.sky.names.map((name) => numberOf(name, row));
const isOnSky = everyone.some((row) => Number.isFinite(skyOf(row)[0]));

function skyText([lon, lat], isEquatorial = data.sky.names[0] === "ra") {
  return isEquatorial
    ? `${sexagesimal(lon / 15, 2)} ${sexagesimal(lat, 1, "+")}`
    : `${lon.toFixed(5)}° ${lat.toFixed(5)}°`;
}

// Arcsec to the east and to the north of one place on the sky at which another lies.
function offsetBetween(from, to) {
  const [turn, lat0, lat] = [to[0] - from[0], from[1], to[1]].map((degrees) => degrees * 3600 * ARCSEC);
  const north = Math.sin(lat) * Math.cos(lat0) - Math.cos(lat) * Math.sin(lat0) * Math.cos(turn);
  return Math.cos(turn) * Math.cos(lat) * Math.cos(lat0) + Math.sin(lat) * Math.sin(lat0) > 0
    ? [(Math.cos(lat) * Math.sin(turn)) / ARCSEC, north / ARCSEC]
    : [Infinity, Infinity];
}

// The inverse of `offsetBetween`.
function skyAt(from, offset) {
  const [east, north] = offset.map((arcsec) => arcsec * ARCSEC);
  const lat0 = from[1] * 3600 * ARCSEC;
  const along = Math.sqrt(1 - east ** 2 - north ** 2);
  const turn = Math.atan2(east, along * Math.cos(lat0) - north * Math.sin(lat0)) / ARCSEC / 3600;
  return [
    (from[0] + turn + 360) % 360,
    Math.asin(along * Math.sin(lat0) + north * Math.cos(lat0)) / ARCSEC / 3600,
  ];
}

// The other sources within `reach` of one, the nearest first. Offsets are in arcsec, or without a sky in
// pixels.
function neighboursOf(row, reach) {
  const [across, up] = (isOnSky ? data.sky.names : ["x", "y"]).map(numbersOf);
  const found = [];
  for (let other = 0; up && other < up.length; other++) {
    if (other === row || !(Math.abs(up[other] - up[row]) * (isOnSky ? 3600 : 1) < reach)) continue;
    const offset = isOnSky
      ? offsetBetween(skyOf(row), skyOf(other))
      : [across[other] - across[row], up[other] - up[row]];
    if (Math.hypot(...offset) < reach) found.push({ row: other, offset, distance: Math.hypot(...offset) });
  }
  return found.sort((a, b) => a.distance - b.distance);
}

const areBlended = (row, other) =>
  numberOf("group", row) > 0 && numberOf("group", row) === numberOf("group", other);

// How much faster than a source another recedes, in the first one's frame, in km/s.
function speedFrom(row, other) {
  const ratio =
    numberOf("freq", row) / numberOf("freq", other) ||
    (1 + numberOf("redshift", other)) / (1 + numberOf("redshift", row));
  return KMS * (ratio - 1) || numberOf("velocity", other) - numberOf("velocity", row);
}
