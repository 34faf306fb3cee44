// What the browser keeps until the run's file has it. All tabs of a report share it.
//
// An item is an edit of one field, {time, place, name, field, value}, or the note of a download, {time,
// over}.
// Each has a key of its own and never changes, so no tab can write over another's.

const ITEM = `${data.store}item:`;
const items = new Map();
const unstored = new Set();
let lastTime = 0;

// A browser may refuse storage, or be full. `unstored` items then last only as long as the tab.
function tryStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return undefined;
  }
}

function readItems() {
  const keys = new Set(tryStorage(Object.keys)?.filter((key) => key.startsWith(ITEM)));
  for (const key of items.keys()) if (!keys.has(key) && !unstored.has(key)) items.delete(key);
  for (const key of keys) {
    const item = items.get(key) ?? tryStorage((storage) => JSON.parse(storage.getItem(key)));
    if (item) items.set(key, item);
    lastTime = Math.max(lastTime, item?.time ?? 0);
  }
}

// Times only rise, even if the clock is set back, so they order the items.
function addItem(fields) {
  const item = { time: (lastTime = Math.max(Date.now(), lastTime + 1)), ...fields };
  const key = `${ITEM}${item.time}-${Math.random().toString(36).slice(2, 6)}`;
  items.set(key, item);
  try {
    localStorage.setItem(key, JSON.stringify(item));
  } catch {
    unstored.add(key);
  }
  return item;
}

function removeItems(isDone) {
  for (const [key, item] of items) {
    if (!isDone(item)) continue;
    tryStorage((storage) => storage.removeItem(key));
    items.delete(key);
    unstored.delete(key);
  }
}

const inOrder = (isWanted) => [...items.values()].filter(isWanted).sort((a, b) => a.time - b.time);
const keptEdits = () => inOrder((item) => item.field);
const downloads = () => inOrder((item) => !item.field);
const setting = (name) => tryStorage((storage) => JSON.parse(storage.getItem(data.store + name)));
const keepSetting = (name, value) =>
  tryStorage((storage) => storage.setItem(data.store + name, JSON.stringify(value)));

// Once a download has become the run's file, the file alone counts: a line deleted from it stays deleted.
// Each line has the download's time. A file without lines can only show that it has changed since.
function dropEditsNowInFile({ times, file, version, said, others }) {
  const isEmptied = file !== null && !others.length && !Object.keys(said).length;
  const digits = (time) => time.replace(/\D/g, "").slice(0, 17); // a spreadsheet may have rewritten it
  const made = downloads().map((item) => [item, digits(new Date(item.time).toISOString())]);
  const known = times.map(digits).filter((time) => time.length >= 14);
  const inFile = known.map((time) => made.find(([, exact]) => exact.startsWith(time))?.[0]);
  const arrived = isEmptied
    ? downloads().find(({ over }) => over !== version)
    : downloads().findLast((item) => inFile.includes(item));
  if (arrived) removeItems(({ time }) => time <= arrived.time);
}

// Reports of version 1 kept their changes, as [row, before, after], under a hash of the catalogue.
function adoptVersion1(said) {
  if (!tryStorage(Object.keys)?.some((key) => key.startsWith("cubeflow-marks-"))) return;
  const lines = indices(data.sources).map(
    (row) => `,${csvCell(data.name[row].trim().replace(/\s+/g, " "))},${data.place[row]}1`,
  );
  const hash = [...lines.join()].reduce((sum, letter) => (Math.imul(sum, 31) + letter.charCodeAt(0)) | 0, 0);
  const changes =
    tryStorage((storage) => JSON.parse(storage.getItem(`cubeflow-marks-${hash}`)))?.changes ?? [];
  const adopted = new Set(setting("adopted"));
  for (const [row, before, value] of changes.filter((change) => !adopted.has(String(change)))) {
    if ((said[row]?.mark ?? "") === before)
      addItem({ place: data.place[row], name: data.name[row], field: "mark", value: value || null });
  }
  if (changes.length && !unstored.size) keepSetting("adopted", changes.map(String));
}
