// What has been said of each source: the run's file, and over it the edits that the browser keeps.
// The fields are mark, redshift, confidence and comment. An edit to null clears one.

let filed = embedded("marks"); // see SavedMarks.state
let edited = new Map(); // by row: {place, name, said}
let strays = []; // likewise, of edits that match no source of this catalogue
const undone = [], done = [];

const saidOf = (row) => ({ ...filed.said[row], ...edited.get(row)?.said });
const saysAny = (said) => Object.values(said).some((value) => value !== null);

function markOf(row) {
  const mark = edited.get(row)?.said.mark;
  return (mark === undefined ? filed.said[row]?.mark : mark) ?? "";
}

function gatherEdits() {
  const byPlace = new Map();
  for (const { place, name, field, value, time } of keptEdits()) {
    if (!byPlace.has(place)) byPlace.set(place, { place, name, said: {} });
    Object.assign(byPlace.get(place), { time }).said[field] = value;
  }
  const rows = matchPlaces([...byPlace.keys()]);
  edited = new Map([...rows].map(([place, row]) => [row, byPlace.get(place)]));
  strays = [...byPlace.values()].filter(({ place }) => !rows.has(place));
}

// A tab must not go on from an old file's marks once a later report has shown the browser a newer file.
function isOutdated() {
  const newest = setting("newest");
  return !isServed && newest?.made > data.made && newest.version !== filed.version;
}

function openMarks() {
  readItems();
  if (!isServed && !isOutdated()) {
    if (!(setting("newest")?.made > data.made)) keepSetting("newest", { made: data.made, version: filed.version });
    dropEditsNowInFile(filed);
    adoptVersion1(filed.said);
  }
  gatherEdits();
}

// Gives what the changed fields held before; or null if nothing has changed.
function applyChange(row, change) {
  const said = saidOf(row), place = edited.get(row)?.place ?? data.place[row];
  const fields = Object.keys(change).filter((field) => change[field] !== (said[field] ?? null));
  if (!fields.length || isOutdated()) return null;
  const added = fields.map((field) => addItem({ place, name: data.name[row], field, value: change[field] }));
  if (!unstored.size) removeItems((item) => item.place === place && fields.includes(item.field) && !added.includes(item));
  gatherEdits();
  sendEdits();
  return Object.fromEntries(fields.map((field) => [field, said[field] ?? null]));
}

// Change some fields, as one step of the history. With `continues`, it extends a last step of the same fields.
function say(row, change, continues = false) {
  const before = applyChange(row, change), last = done.at(-1);
  if (!before) return;
  if (!(continues && last?.row === row && String(Object.keys(last.before)) === String(Object.keys(before)))) done.push({ row, before });
  undone.length = 0;
}

// Take the last step of one history, and add its inverse to the other. Gives its row.
function revert(from, to) {
  const step = from.pop(), before = step && applyChange(step.row, step.before);
  if (before) to.push({ row: step.row, before });
  return step?.row;
}
