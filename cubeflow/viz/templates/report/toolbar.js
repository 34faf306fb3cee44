// The toolbar: sorting, searching, filters, and the state of the marks.

const titleOf = (column) => (column.unit ? `${column.label} (${column.unit})` : column.label);
const NAMING = [
  { name: "id", label: "id" },
  { name: "name", label: "name" },
];

function changeList(change) {
  Object.assign(list, change);
  chooseRows();
  showList();
}

function filterControl(filter) {
  const column = columns.get(filter.name) ?? NAMING[0];
  const extremes = quantiles(numbersOf(filter.name) ?? [], 0, 1);
  const [low, high] = ["low", "high"].map((end, at) => {
    const input = element("input", {
      value: filter[end] ?? "",
      placeholder: short(extremes[at], 6),
      ariaLabel: `${at ? "Highest" : "Lowest"} ${column.label}`,
    });
    input.oninput = () => {
      const value = typedNumber(input);
      if (Number.isNaN(value)) return;
      filter[end] = value;
      changeList({});
    };
    return input;
  });
  const remove = element("button", { ariaLabel: `Remove the filter on ${column.label}` }, "×");
  remove.onclick = () => {
    changeList({ filters: list.filters.filter((each) => each !== filter) });
    remove.parentElement.remove();
  };
  return element("span", {}, titleOf(column), " from", low, "to", high, remove);
}

// Null if the box is empty. NaN if it holds no number, which the box then shows. A comma may be the decimal
// mark.
function typedNumber(input) {
  const text = input.value.trim().replace("−", "-");
  const isUnclear = /^-?[1-9]\d{0,2},\d{3}$/.test(text) && input.id !== "redshift";
  const value = isUnclear ? NaN : Number(text.replace(",", "."));
  input.setCustomValidity(Number.isFinite(value) ? "" : "Type a number, such as 1234.5");
  return text === "" ? null : Number.isFinite(value) ? value : NaN;
}

function unmatchedNote() {
  const { length } = filed.others;
  return length ? ` The file also keeps ${counted(length, "mark")} at whose place no source is listed.` : "";
}

function showToolbar() {
  const pending = countPending();
  const [kind, text] = savingStatus(pending);
  const [accepted, rejected, unmarked] = countMarks().map((count) => count.toLocaleString("en"));
  $("tally").textContent = `${accepted} accepted, ${rejected} rejected, ${unmarked} unmarked`;
  $("count").textContent = `${shown.length.toLocaleString("en")} of ${everyone.length.toLocaleString("en")}`;
  $("reverse").textContent = list.descending ? "↓ falling" : "↑ rising";
  $("undo").disabled = !done.length;
  $("save").className = !isServed && pending.unsaved ? "unsaved" : "";
  Object.assign($("status"), { className: kind, textContent: text + unmatchedNote() });
}

function startToolbar() {
  const option = (column) => element("option", { value: column.name }, titleOf(column));
  $("sort").append(...[...NAMING, ...data.columns].map(option));
  $("add-filter").append(...[NAMING[0], ...data.columns.filter((column) => !column.texts)].map(option));
  $("filters").append(...list.filters.map(filterControl));
  for (const name of ["sort", "show", "search"]) {
    $(name).value = list[name];
    $(name).oninput = $(name).onchange = () =>
      $(name).value !== list[name] && changeList({ [name]: $(name).value });
  }
  $("reverse").onclick = () => changeList({ descending: !list.descending });
  $("add-filter").onchange = ({ target }) => {
    list.filters.push({ name: target.value, low: null, high: null });
    $("filters")
      .appendChild(filterControl(list.filters.at(-1)))
      .querySelector("input")
      .focus();
    target.selectedIndex = 0;
  };
  if (isServed) $("save").textContent = "Download";
  new ResizeObserver(() =>
    document.documentElement.style.setProperty("--toolbar", `${coveredHeight()}px`),
  ).observe(document.querySelector("nav"));
}

// How much of the window's top the toolbar hides.
function coveredHeight() {
  const toolbar = document.querySelector("nav");
  return getComputedStyle(toolbar).position === "sticky" ? toolbar.offsetHeight : 0;
}
