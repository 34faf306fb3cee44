// What has been said of each source: the run's file, and over it the edits that the browser keeps.
// The fields are mark, redshift, confidence and comment. An edit to null clears one.

let filed = embedded("marks"); // see SavedMarks.state
let filedMarks; // its verdicts by row, which are quick to count
let edited = new Map(); // by row: {place, name, said}, and the time of the last edit
let strays = []; // likewise, of edits that match no source of this catalogue
const undone = [];
const done = [];

const saidOf = (row) => ({ ...filed.said[row], ...edited.get(row)?.said });
const hasConfidence = (row) => Number.isFinite(saidOf(row).confidence);
const saysAny = (said) => Object.values(said).some((value) => value !== null);

function markOf(row) {
  const mark = edited.get(row)?.said.mark;
  return mark === undefined ? filedMarks[row] : (mark ?? "");
}

// Take in the whole file's state, or only some of its `rows`.
function setFiled({ rows, ...state }) {
  filed = { ...filed, ...state };
  if (!rows) filedMarks = everyone.map((row) => filed.said[row]?.mark ?? "");
  for (const [row, said] of Object.entries(rows ?? {}))
    [filed.said[row], filedMarks[row]] = [said, said.mark ?? ""];
}

function countMarks() {
  const counts = { accept: 0, reject: 0 };
  const marks = filedMarks.slice();
  for (const row of edited.keys()) marks[row] = markOf(row);
  for (const mark of marks) if (mark) counts[mark]++;
  return [counts.accept, counts.reject, marks.length - counts.accept - counts.reject];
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
  setFiled(filed);
  readItems();
  if (!isServed && !isOutdated()) {
    if (!(setting("newest")?.made > data.made))
      keepSetting("newest", { made: data.made, version: filed.version });
    dropEditsNowInFile(filed);
    adoptVersion1(filed.said);
  }
  gatherEdits();
}

// Gives what the changed fields held before; or null if nothing has changed.
function applyChange(row, change) {
  const said = saidOf(row);
  const place = edited.get(row)?.place ?? data.place[row];
  const fields = Object.keys(change).filter((field) => change[field] !== (said[field] ?? null));
  if (!fields.length || isOutdated()) return null;
  const added = fields.map((field) => addItem({ place, name: data.name[row], field, value: change[field] }));
  if (!unstored.size)
    removeItems((item) => item.place === place && fields.includes(item.field) && !added.includes(item));
  const kept = {
    ...edited.get(row)?.said,
    ...Object.fromEntries(added.map(({ field, value }) => [field, value])),
  };
  edited.set(row, { place, name: data.name[row], said: kept, time: added.at(-1).time });
  sendEdits();
  return Object.fromEntries(fields.map((field) => [field, said[field] ?? null]));
}

// Change some fields, as one step of the history. With `continues`, it extends a last step of the same
// fields.
function say(row, change, continues = false) {
  const before = applyChange(row, change);
  const last = done.at(-1);
  if (!before) return;
  if (!(continues && last?.row === row && String(Object.keys(last.before)) === String(Object.keys(before))))
    done.push({ row, before });
  undone.length = 0;
}

// Take the last step of one history, and add its inverse to the other. Gives its row.
function revert(from, to) {
  const step = from.pop();
  const before = step && applyChange(step.row, step.before);
  if (before) to.push({ row: step.row, before });
  return step?.row;
}
