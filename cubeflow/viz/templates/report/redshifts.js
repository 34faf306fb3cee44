// Trying and setting an optical source's redshift. The scene's `redshift` is the one that is drawn.

const NUDGE_KMS = 30;
const CONFIDENCES = ["no redshift", "possible", "likely", "secure"];
const USUAL_LINES = ["Halpha", "[OIII]5007", "[OII]3727", "Lyalpha"];

// The user's, or else the catalogue's; NaN if there is none.
function redshiftOf(row) {
  const { redshift, confidence } = saidOf(row);
  return confidence === 0 ? NaN : (redshift ?? numberOf("redshift", row));
}

const isPossible = (redshift) => redshift > data.format.redshifts[0] && redshift < data.format.redshifts[1];
const areSame = (first, second) =>
  Math.abs(first - second) < 1e-6 || (Number.isNaN(first) && Number.isNaN(second));
const searchedRedshift = (row) => numberOf(columns.has("redshift_1") ? "redshift_1" : "redshift", row);
const isOwnRedshift = (row) => isOptical && !areSame(redshiftOf(row), searchedRedshift(row));

// The search's best redshifts. Where it has too few, the strongest line is tried as each of the usual ones.
function solutionsOf({ row, view }) {
  const others = [2, 3].map((rank) => ({
    redshift: numberOf(`redshift_${rank}`, row),
    probability: numberOf(`redshift_${rank}_probability`, row),
  }));
  const found = [
    { redshift: searchedRedshift(row), probability: numberOf("redshift_probability", row) },
    ...others,
  ].filter(({ redshift }) => Number.isFinite(redshift));
  const isNew = ({ redshift }) => !found.some((each) => areOneLine(1 + each.redshift, 1 + redshift));
  const guesses = identifications({ view, chosen: data.lines[row][0]?.[0] }).filter(({ name }) =>
    USUAL_LINES.includes(name),
  );
  return [...found, ...guesses.filter(isNew)].slice(0, found.length > 2 ? found.length : USUAL_LINES.length);
}

const isTrying = () => isOptical && scene !== null && !areSame(scene.redshift, redshiftOf(scene.row));

// The change of a mark that keeps a redshift. A confidence of 0 would deny it.
function keeping(row, redshift) {
  return {
    redshift: Number(redshift.toFixed(7)),
    ...(saidOf(row).confidence === 0 ? { confidence: null } : {}),
  };
}

function setRedshift(redshift) {
  say(scene.row, redshift === null ? { redshift, confidence: null } : keeping(scene.row, redshift));
  changeScene({ redshift: redshiftOf(scene.row) });
  showMarks();
}

function setConfidence(confidence) {
  const row = currentRow();
  const redshift = scene?.redshift ?? redshiftOf(row);
  const stated = Number.isNaN(redshift) ? numberOf("redshift", row) : redshift;
  if (!isOptical || row === undefined) return;
  if (confidence === null) say(row, { confidence });
  else if (confidence === 0) say(row, { redshift: null, confidence });
  else if (Number.isFinite(stated)) say(row, { ...keeping(row, stated), confidence });
  changeScene({ redshift: redshiftOf(row) });
  showMarks();
}

function tryNextRedshift() {
  const own = redshiftOf(scene.row);
  const choices = solutionsOf(scene).map(({ redshift }) => redshift);
  if (Number.isFinite(own) && !choices.some((redshift) => areSame(redshift, own))) choices.unshift(own);
  const at = choices.findIndex((redshift) => areSame(redshift, scene.redshift));
  if (choices.length) changeScene({ redshift: choices[(at + 1) % choices.length] });
}

function nudgeRedshift(steps) {
  const redshift = (1 + scene.redshift) * (1 + (steps * NUDGE_KMS) / KMS) - 1;
  if (isPossible(redshift)) changeScene({ redshift });
}

// The redshift at which the chosen wavelength is each line that it could be.
function identifications({ view, chosen }) {
  if (!view || !chosen) return [];
  const lines = data.expected.map(({ name, rest }) => ({
    name,
    redshift: vacuumAt(view.spectrum, chosen) / rest - 1,
  }));
  return lines.filter(({ redshift }) => isPossible(redshift));
}

function showRedshifts() {
  const { row, redshift, chosen } = scene;
  const text = ($("redshift").defaultValue = Number.isNaN(redshift) ? "" : redshift.toFixed(5));
  if (document.activeElement !== $("redshift"))
    Object.assign($("redshift"), { value: text }).setCustomValidity("");
  $("confidence").value = saidOf(row).confidence ?? "";
  $("trial").textContent = isTrying()
    ? "Only tried: a, 1, 2 or 3 keeps it."
    : isOwnRedshift(row) && Number.isFinite(redshift)
      ? "Your redshift."
      : "";
  $("solutions").replaceChildren(
    ...solutionsOf(scene).map((each) => {
      const note = each.name
        ? prettyLine(each.name).replace(/\d+$/, "")
        : each.probability >= 0 && `${Math.round(100 * each.probability)}%`;
      const text = each.redshift.toFixed(4) + (note ? ` (${note})` : "");
      return element(
        "button",
        {
          ariaPressed: areSame(each.redshift, redshift),
          onclick: () => changeScene({ redshift: each.redshift }),
        },
        text,
      );
    }),
  );
  if (document.activeElement === $("identify")) return;
  const options = identifications(scene).map((each) =>
    element("option", { value: each.redshift }, `${prettyLine(each.name)}, z = ${each.redshift.toFixed(4)}`),
  );
  $("identify").replaceChildren(
    element("option", { value: "" }, chosen ? `${wavelengthText(chosen)} is…` : "click a line"),
    ...options,
  );
}

function startRedshifts() {
  $("redshifts").hidden = !isOptical;
  $("confidence").onchange = ({ target }) => setConfidence(target.value === "" ? null : Number(target.value));
  $("identify").onchange = ({ target }) => {
    target.blur();
    if (target.value) setRedshift(Number(target.value));
  };
  $("redshift").onchange = ({ target }) => {
    const redshift = typedNumber(target);
    if (target.value === target.defaultValue && !isTrying()) return;
    if (Number.isFinite(redshift) && !isPossible(redshift))
      target.setCustomValidity(`A redshift lies between ${data.format.redshifts.join(" and ")}`);
    if (target.reportValidity()) setRedshift(redshift);
  };
}
