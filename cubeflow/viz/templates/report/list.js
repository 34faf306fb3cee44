// Which sources are listed, in what order, and which is the current one. A tab keeps this through a reload.

const list = {
  sort: "id",
  descending: false,
  show: "all",
  search: "",
  filters: [],
  id: undefined,
  isOpen: false,
};
let shown = [];
let position = 0;

const currentRow = () => shown[position];
const currentNumbers = (name) =>
  isOptical && name === "redshift" ? everyone.map(redshiftOf) : numbersOf(name);
const sortValues = (name) =>
  name === "id" ? everyone : name === "name" ? data.name : (currentNumbers(name) ?? columns.get(name).texts);

function keepList() {
  list.id = data.id[currentRow()];
  tryStorage(() => sessionStorage.setItem(`${data.store}list`, JSON.stringify(list)));
}

function restoreList() {
  Object.assign(
    list,
    tryStorage(() => JSON.parse(sessionStorage.getItem(`${data.store}list`))),
  );
  list.filters = list.filters.filter(({ name }) => name === "id" || numbersOf(name));
  if (!columns.has(list.sort) && list.sort !== "name") list.sort = "id";
  chooseRows(data.id.indexOf(list.id));
}

function searched(text) {
  if (!text) return everyone;
  const ids = text.split(/[\s,]+/);
  const byId = everyone.filter((row) => ids.includes(data.id[row].toLowerCase()));
  if (byId.length || /^\d{1,4}$/.test(text)) return byId; // more digits may be a part of a name
  const texts = data.columns.filter((column) => column.texts).map((column) => column.texts);
  return everyone.filter((row) => {
    const words = [
      data.name[row],
      saidOf(row).comment,
      ...flagsOf(row).map(({ name }) => name),
      ...texts.map((each) => each[row]),
    ];
    return words.join("\n").toLowerCase().includes(text);
  });
}

function passes({ name, low, high }) {
  const values = name === "id" ? data.id.map((id) => parseInt(id.replace("A", ""))) : currentNumbers(name);
  return (row) => (low === null || values[row] >= low) && (high === null || values[row] <= high);
}

// The list changes only here, so a card does not vanish from under the pointer when it is marked.
// The row `kept` is listed whatever the filters say, and becomes the current one.
function chooseRows(kept = -1) {
  const kinds = {
    all: () => true,
    emission: (row) => !isAbsorber(row),
    absorption: isAbsorber,
    judged: hasConfidence,
    unjudged: (row) => !hasConfidence(row),
  };
  const tests = [kinds[list.show] ?? ((row) => markOf(row) === list.show), ...list.filters.map(passes)];
  shown = searched(list.search.trim().toLowerCase()).filter(
    (row) => row !== kept && tests.every((test) => test(row)),
  );
  if (kept >= 0) shown.push(kept);
  const values = sortValues(list.sort);
  const isUnknown = (row) => Number.isNaN(values[row]) || values[row] === "";
  shown.sort(
    (a, b) =>
      isUnknown(a) - isUnknown(b) ||
      ((values[a] > values[b]) - (values[a] < values[b])) * (list.descending ? -1 : 1) ||
      a - b,
  );
  position = Math.max(shown.indexOf(kept), 0);
}
