// The lines to mark on an optical spectrum: those that a redshift expects, those measured, and the
// neighbours'.

const SAME_LINE_KMS = 400;
const LEAST_NEIGHBOUR_SNR = 5;
const LIGHT_REACH = 1.5; // of two sources' FWHMs together
const GREEK = { alpha: "α", beta: "β", gamma: "γ", delta: "δ", epsilon: "ε" };
const prettyLine = (name) => name.replace(/alpha|beta|gamma|delta|epsilon/, (letter) => GREEK[letter]);

const wavelengthText = (angstroms) =>
  angstroms < data.infrared ? `${angstroms.toFixed(1)} Å` : `${short(angstroms / 1e4, 5)} µm`;

// The spectrum's axis may be in air.
const observedAt = (spectrum, vacuum) => valueAt(spectrum.x, indexAt(spectrum.vacuum, vacuum));
const vacuumAt = (spectrum, observed) => valueAt(spectrum.vacuum, indexAt(spectrum.x, observed));
const areOneLine = (first, second) => Math.abs(first / second - 1) * KMS < SAME_LINE_KMS;

// Those in the band, the most telling first. Each gets its place `x`, and the S/N of any line measured there.
function expectedLines(row, spectrum, redshift) {
  const [low, high] = [spectrum.x[0], spectrum.x.at(-1)].sort((a, b) => a - b);
  const placed = data.expected
    .map((line) => ({ ...line, x: observedAt(spectrum, line.rest * (1 + redshift)) }))
    .filter(({ x }) => x > low && x < high);
  for (const [wavelength, , snr] of data.lines[row]) {
    const near = placed.filter(({ x, absorption }) => !absorption && areOneLine(x, wavelength));
    if (near.length) near[0].snr = snr;
  }
  return placed;
}

// Of the sources whose light reaches this one's spectrum.
function neighboursLines(row, neighbours) {
  const touching = neighbours.filter(
    ({ row: other, distance }) =>
      !(distance > LIGHT_REACH * (numberOf("size", row) + numberOf("size", other))) || !isOnSky,
  );
  return touching.flatMap(({ row: other }) =>
    data.lines[other]
      .filter(([, , snr]) => snr >= LEAST_NEIGHBOUR_SNR)
      .map(([x, name]) => ({
        x,
        text: `neighbour ${data.id[other]} ${prettyLine(name)}`,
        colour: COLOURS.neighbour,
        dashes: [4, 3],
      })),
  );
}

// For `drawMarkers`. Without `neighbours`, as on a card, only the measured lines are marked.
function lineMarkers(row, spectrum, redshift, neighbours) {
  const expected = expectedLines(row, spectrum, redshift);
  const markersOf = (line) =>
    line.members.map((rest, at) => ({
      x: observedAt(spectrum, rest * (1 + redshift)),
      text: at ? "" : prettyLine(line.name),
      colour: line.absorption ? COLOURS.absorption : COLOURS.line,
      dashes: line.snr ? [] : [2, 3],
      isWeak: !line.snr && !line.strong,
    }));
  const measured = expected.filter(({ snr }) => snr).sort((a, b) => b.snr - a.snr);
  const others = expected.filter(({ snr }) => !snr);
  const unexplained = data.lines[row]
    .filter(([x]) => !measured.some((line) => areOneLine(line.x, x)))
    .map(([x, name]) => {
      const isNamed = name && areSame(redshift, searchedRedshift(row)); // by the search, though it lies off its place
      return { x, text: isNamed ? `${prettyLine(name)}, as measured` : "unnamed", colour: COLOURS.reject };
    });
  return [
    ...measured.flatMap(markersOf),
    ...unexplained,
    ...(neighbours ? [...neighboursLines(row, neighbours), ...others.flatMap(markersOf)] : []),
  ];
}
