// Getting marks into the run's file, through the server or as a download; and saying how far they have got.

const POLL_MS = 1500;
let isSending = false;
let sendAgain = false;
let failure = "";

function csvCell(text) {
  const safe = /^\s*[-=+@]/.test(text) ? `'${text}` : text; // or a spreadsheet would take it for a formula
  return /[",]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

// As `one_line` in Python.
const oneLine = (text) =>
  text
    .replace(/[\s\0-\x1f\x85]+/g, " ")
    .replace(/[“”„]/g, '"')
    .trim()
    .toWellFormed();

function download() {
  readItems();
  gatherEdits();
  if (isOutdated()) return;
  const time = new Date(isServed ? Date.now() : addItem({ over: filed.version }).time).toISOString();
  const since = csvCell(filed.times.at(-1) ?? new Date(0).toISOString());
  const unmatched = new Map(filed.others.map((other) => [other.place, other]));
  for (const stray of strays)
    unmatched.set(stray.place, { ...stray, said: { ...unmatched.get(stray.place)?.said, ...stray.said } });
  const marks = [
    ...unmatched.values(),
    ...everyone.map((row) => ({ said: saidOf(row), name: data.name[row], place: data.place[row] })),
  ];
  const lines = marks
    .filter(({ said }) => saysAny(said))
    .map(({ said, name, place }) => {
      const texts = [said.comment ?? "", name].map((text) => csvCell(oneLine(text)));
      return [
        said.mark,
        said.redshift,
        said.confidence,
        ...texts,
        place,
        time,
        browserName,
        since,
        data.format.version,
      ].join();
    });
  const file = new Blob([[data.format.header, ...lines, ""].join("\n")], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: "marks.csv" }).click();
}

// An edit leaves the browser only when the server has answered that it is in the file.
async function sendEdits() {
  sendAgain = isSending;
  if (!isServed || isSending) return;
  isSending = true;
  const rows = new Map([...edited].map(([row, { place }]) => [place, row]));
  const sent = new Set(keptEdits().filter(({ place }) => rows.has(place)));
  const edits = [...sent].map(({ place, time, field, value }) => ({
    row: rows.get(place),
    time,
    said: { [field]: value },
  }));
  const before = [failure, filed.revision, filed.isStale];
  try {
    const answer = await askServer("marks", { browser: browserName, revision: filed.revision, edits });
    setFiled(answer);
    removeItems((item) => sent.has(item));
    failure = "";
  } catch (error) {
    failure = error.message;
  }
  isSending = false;
  if (sent.size || String(before) !== String([failure, filed.revision, filed.isStale])) {
    gatherEdits();
    showMarks();
  }
  if (sendAgain) sendEdits();
}

const browserName = setting("browser") ?? Math.random().toString(36).slice(2);
keepSetting("browser", browserName);

// The sources whose edits are in no file yet, and those whose edits have only been downloaded.
function countPending() {
  const last = downloads().at(-1)?.time ?? 0;
  const counts = { unsaved: 0, downloaded: 0 };
  const count = ({ said, time }, row) => {
    const differs = Object.keys(said).some((field) => said[field] !== (filed.said[row]?.[field] ?? null));
    // An edit back to what the file says still has to overrule an earlier download.
    if (time > last && (differs || last)) counts.unsaved++;
    else if (differs) counts.downloaded++;
  };
  edited.forEach(count);
  strays.forEach((stray) => count(stray, -1));
  return counts;
}

// The class and the text of the line under the toolbar.
function savingStatus({ unsaved, downloaded }) {
  const pending = `The marks of ${counted(unsaved, "source")} are not saved`;
  if (isOutdated())
    return [
      "failed",
      "The report has been made again since this page. Reload it, or open the new one: your unsaved marks are there.",
    ];
  if (failure)
    return [
      "failed",
      `${unsaved ? pending : "Marks cannot be saved now"}: ${failure}. This browser keeps them and tries again; you can also download them.`,
    ];
  if (filed.isStale)
    return [
      "unsaved",
      "The catalogue has changed: start the server again to see it. Marks are still saved as you make them.",
    ];
  if (isServed && edited.size) return ["unsaved", "Saving…"];
  if (unstored.size && unsaved)
    return ["failed", `${pending}, and this browser cannot keep them. Save before you leave.`];
  if (unsaved)
    return [
      "unsaved",
      `${pending}${strays.length ? `, of which this catalogue lacks ${strays.length}` : ""}. Press s to download marks.csv.`,
    ];
  if (downloaded)
    return [
      "unsaved",
      "Downloaded. Move marks.csv into the run's folder, and make the report again to see what it holds.",
    ];
  if (isServed) return ["", `Every mark is saved${filed.file ? ` in ${filed.file}` : " as you make it"}.`];
  return [
    "",
    filed.file
      ? `These are the marks that ${filed.file} held when the report was made.`
      : "Press a to accept a source, r to reject it, Enter for its full view, and ? for all the keys.",
  ];
}

function watchMarks() {
  let timer;
  const follow = () => {
    readItems();
    gatherEdits();
    showMarks();
    sendEdits();
  };
  addEventListener("storage", () => {
    clearTimeout(timer); // a burst of changes is followed once
    timer = setTimeout(follow, 20);
  });
  for (const event of ["focus", "pageshow", "visibilitychange"]) addEventListener(event, follow);
  addEventListener(
    "beforeunload",
    (event) => unstored.size && countPending().unsaved && event.preventDefault(),
  );
  setInterval(() => {
    if (!document.hidden || edited.size) sendEdits();
  }, POLL_MS);
}
