// The column beside a source's pictures: where it is, its values with their errors, its flags and its
// neighbours.

const MOST_NEIGHBOURS = 12;
const MAIN_COLUMNS = [
  "w50",
  "peak_flux",
  "pa",
  "inclination",
  "depth",
  "column_density",
  "kind",
  "magnitude",
];
let showsAllColumns = false;

const definitions = (pairs) =>
  element(
    "dl",
    {},
    ...pairs.flatMap(([term, text, title = ""]) =>
      text ? [element("dt", { title }, term), element("dd", {}, text)] : [],
    ),
  );

// In the cube's frame; and in ICRS too, if that is not nearly the same.
function positionPairs(row) {
  const { ra, dec } = parsePlace(data.place[row]);
  const own = skyOf(row);
  const pairs = [];
  if (Number.isFinite(own[0])) pairs.push([data.sky.frame || "position", skyText(own)]);
  if (Number.isFinite(ra) && !["ICRS", "FK5 J2000"].includes(data.sky.frame))
    pairs.push(["ICRS", skyText([ra, dec], true)]);
  return pairs;
}

// The search's line and probability do not hold for a redshift of the user's.
function labelOf({ name, label }, row) {
  const isStale = ["redshift", "redshift_probability", "line", "kind"].includes(name) && isOwnRedshift(row);
  return isStale ? `${name === "redshift" ? "catalogue" : "search"}'s ${label}` : label;
}

function valuePairs(row, isWanted) {
  const isError = ({ name }) => name.endsWith("_err") && columns.has(name.slice(0, -4));
  return data.columns
    .filter((column) => isWanted(column) && !isError(column))
    .map((column) => [labelOf(column, row), fullText(column, row), column.description]);
}

// The plots may count velocities in another convention than the catalogue's cz.
function centrePair(view) {
  const { x, centre, label } = view?.spectrum ?? {};
  return label?.startsWith("radio") ? [[label, short(valueAt(x, centre), 5)]] : [];
}

function neighbourLine(row, { row: other, distance }) {
  const speed = speedFrom(row, other);
  const [unit, size] = !isOnSky ? [" pixels", 1] : distance > 180 ? ["′", 60] : ["″", 1];
  const along =
    Math.abs(speed) < 5000
      ? `${speed > 0 ? "+" : "−"}${Math.abs(speed).toFixed(0)} km/s`
      : Number.isFinite(numberOf("redshift", other)) && `z = ${numberOf("redshift", other).toFixed(4)}`;
  const words = [
    short(distance / size, 2) + unit,
    along,
    areBlended(row, other) && "blended with it",
    isAbsorber(other) && "absorption",
    markOf(other) && `${markOf(other)}ed`,
  ];
  return element(
    "p",
    {},
    element("button", { onclick: () => goToRow(other) }, data.id[other]),
    " ",
    words.filter(Boolean).join(", "),
  );
}

function showFacts({ row, view, neighbours }) {
  const isMain = ({ name, format }) =>
    (format || MAIN_COLUMNS.includes(name)) && !data.sky.names.includes(name);
  const section = (title, lines) => (lines.length ? [element("h3", {}, title), ...lines] : []);
  const [major, minor] = view?.frame.beam ?? [];
  const beam = !major
    ? []
    : [isOptical ? ["seeing", `${short(major, 2)}″`] : ["beam", `${short(major)}″ × ${short(minor)}″`]];
  const rest = element("details", { open: showsAllColumns }, element("summary", {}, "Other columns"));
  const fill = () =>
    (showsAllColumns = rest.open) &&
    rest.replaceChildren(rest.firstChild, definitions(valuePairs(row, (column) => !isMain(column))));
  rest.ontoggle = fill;
  fill();
  const lines = (data.lines?.[row] ?? []).map(([x, name, snr]) => [
    wavelengthText(x),
    `${isOwnRedshift(row) ? "" : prettyLine(name)} S/N ${short(snr)}`,
  ]);
  $("facts").replaceChildren(
    definitions([...positionPairs(row), ...valuePairs(row, isMain), ...centrePair(view), ...beam]),
    ...section(
      "Flags",
      flagsOf(row).map(({ name, meaning }) =>
        element("p", {}, element("span", { className: "flags" }, name), `: ${meaning}`),
      ),
    ),
    ...section(
      "Neighbours",
      neighbours.slice(0, MOST_NEIGHBOURS).map((each) => neighbourLine(row, each)),
    ),
    ...section("Measured lines", lines.length ? [definitions(lines)] : []),
    rest,
  );
}
