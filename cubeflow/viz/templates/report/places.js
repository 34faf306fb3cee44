// Which source an unsaved edit belongs to, after the catalogue has changed. It follows mark_matching.py.

const PLACE_PIXELS = 3;
const PLACE_CHANNELS = 5;
const rowAtPlace = new Map(data.place.map((place, row) => [place, row]));
const nearbyRows = new Map(); // by place: (distance, row) of each source within its reach
let parsedPlaces;

function parsePlace(text) {
  const [ra, dec, radius, freq, wavelength, velocity, width, x, y, z, absorber] = text
    .split(",")
    .map(parseFloat);
  return { ra, dec, radius, freq, wavelength, velocity, width, x, y, z, absorber: absorber > 0 };
}

// In units of the mark's reach; infinite beyond it.
function placeDistance(mark, source) {
  const onSky = Number.isFinite(mark.ra + source.ra);
  if (mark.absorber !== source.absorber || Math.abs(mark.dec - source.dec) * 3600 > mark.radius)
    return Infinity;
  const across = onSky
    ? Math.hypot(...offsetBetween([mark.ra, mark.dec], [source.ra, source.dec])) / mark.radius
    : Math.hypot(mark.x - source.x, mark.y - source.y) / PLACE_PIXELS;
  const byLine = [
    (KMS * (source.wavelength - mark.wavelength)) / Math.max(source.wavelength, 1),
    (source.velocity - mark.velocity) / (1 + mark.velocity / KMS),
  ];
  const along = [
    (KMS * Math.log(source.freq / mark.freq)) / mark.width,
    Math.min(...byLine.filter(Number.isFinite).map(Math.abs)) / mark.width,
    (source.z - mark.z) / PLACE_CHANNELS,
    0,
  ].find(Number.isFinite);
  return across <= 1 && Math.abs(along) <= 1 ? Math.hypot(across, along) : Infinity;
}

function rowsNear(place) {
  if (!nearbyRows.has(place)) {
    const mark = parsePlace(place);
    const near = [];
    (parsedPlaces ??= data.place.map(parsePlace)).forEach((source, row) => {
      const distance = placeDistance(mark, source);
      if (distance < Infinity) near.push([distance, row]);
    });
    nearbyRows.set(place, near);
  }
  return nearbyRows.get(place);
}

// The row of each place that has one. The nearest pairs are made first, one to one.
function matchPlaces(places) {
  const rows = new Map(
    places.filter((place) => rowAtPlace.has(place)).map((place) => [place, rowAtPlace.get(place)]),
  );
  const taken = new Set(rows.values());
  const pairs = places
    .filter((place) => !rows.has(place))
    .flatMap((place) => rowsNear(place).map((pair) => [...pair, place]));
  for (const [, row, place] of pairs.sort((a, b) => a[0] - b[0])) {
    if (rows.has(place) || taken.has(row)) continue;
    rows.set(place, row);
    taken.add(row);
  }
  return rows;
}
